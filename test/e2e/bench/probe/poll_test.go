package main

import (
	"testing"
	"time"
)

func TestPollCountsGaps(t *testing.T) {
	const us = time.Microsecond
	readings := []time.Duration{500, 501, 551, 751, 2751, 2752, 9000}
	got := poll(2252*us, func() time.Duration {
		now := readings[0] * us
		readings = readings[1:]
		return now
	})
	want := gaps{polled: 2252 * us, lost: 2250 * us, longest: 2000 * us, over100us: 2, over1ms: 1}
	if got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
