package reporter

import (
	"errors"
	"maps"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	firstRetryWait = 2 * time.Second
	maxOutageWait  = 30 * time.Second
	maxRejectWait  = 5 * time.Minute
	// retryJitter keeps the nodes of a cluster from coming back all at once.
	retryJitter = 0.25
)

// A delay is one step of an exponential back-off. The zero value is over.
type delay struct {
	from   time.Time
	length time.Duration
}

func (d delay) isOver(now time.Time) bool { return now.Sub(d.from) >= d.length }

func (d delay) doubled(now time.Time, first, longest time.Duration) delay {
	return delay{now, min(max(2*d.length, first), longest)}
}

// errUndone is for a write that succeeded and had no effect, which would otherwise be repeated without a pause.
var errUndone = errors.New("the API server accepted the change and did not store it; an admission webhook may have undone it")

// isOutage reports whether any other request would have failed too.
// An internal error is not taken for one, since a broken webhook causes it for some objects only.
func isOutage(err error) bool {
	if err == nil || errors.Is(err, errUndone) {
		return false
	}
	var answer apierrors.APIStatus
	if !errors.As(err, &answer) {
		return true
	}
	return apierrors.IsTooManyRequests(err) || apierrors.IsServiceUnavailable(err) || apierrors.IsUnauthorized(err) ||
		apierrors.IsTimeout(err) || apierrors.IsServerTimeout(err)
}

// retries says which writes may be tried. An outage delays all, and a rejection only those to the same target.
type retries struct {
	outage   delay
	rejected map[string]delay // by target
}

func (r *retries) allow(target string, now time.Time) bool {
	return r.outage.isOver(now) && r.rejected[target].isOver(now)
}

func (r *retries) noteResult(target string, err error, now time.Time) {
	if isOutage(err) {
		r.outage = r.outage.doubled(now, firstRetryWait, maxOutageWait)
		r.outage.length = wait.Jitter(r.outage.length, retryJitter)
		return
	}
	r.outage = delay{}
	if err == nil {
		delete(r.rejected, target)
		return
	}
	if r.rejected == nil {
		r.rejected = map[string]delay{}
	}
	maps.DeleteFunc(r.rejected, func(_ string, d delay) bool { return now.Sub(d.from) > 2*maxRejectWait }) // of pods that have gone
	r.rejected[target] = r.rejected[target].doubled(now, firstRetryWait, maxRejectWait)
}
