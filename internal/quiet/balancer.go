package quiet

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/nri-cpupin/nri-cpupin/internal/node"
	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
)

// banLag is longer than irqbalance takes to show a ban that it has been told.
const banLag = 30 * time.Second

// Balancer is the follower that tells irqbalance which CPUs to leave alone. It is apart from
// the Keeper since irqbalance can take 10 s to answer. Only State may be called beside Reconcile.
type Balancer struct {
	host    Host
	journal journal[ban]
	now     func() time.Time
	// toldAt is zero until this process has told it anything. An earlier one may have died before it did.
	toldAt time.Time
	state  atomic.Pointer[string]
}

// A ban is what is known of one run of irqbalance.
type ban struct {
	Instance string `json:"instance"`
	// Own is the CPUs that it would leave alone without us. Ours replaces that ban, and so includes it.
	Own cpuset.Set `json:"own"`
	// OwnWasTold is set if Own came through its socket, and not from its environment, to which it can go back by itself.
	OwnWasTold bool       `json:"ownWasTold,omitempty"`
	Ours       cpuset.Set `json:"ours"`
}

// NewBalancer returns a Balancer. It asks irqbalance nothing until a container is quiet, or its journal says that one was.
func NewBalancer(host Host, stateDir string) *Balancer {
	return &Balancer{host: host, journal: journal[ban]{path: filepath.Join(stateDir, "irqbalance.json")}, now: time.Now}
}

// State is for node.QuietState.IRQBalance.
func (b *Balancer) State() string {
	if state := b.state.Load(); state != nil {
		return *state
	}
	return ""
}

// Reconcile is part of follow.Follower.
func (b *Balancer) Reconcile(ctx context.Context, view *node.View) []node.Problem {
	if view.Runtime.Synchronizations == 0 || !view.Settings.Enforcing() {
		b.state.Store(nil)
		return nil
	}
	err := b.follow(ctx, goalOf(view).quiet)
	switch ours := b.journal.content.Ours; {
	case err != nil:
		b.state.Store(new("not told: " + err.Error()))
		return []node.Problem{{Topic: "irqbalance", Message: "quiet CPUs: irqbalance has not been told which CPUs to leave alone: " + err.Error()}}
	case ours.IsZero():
		b.state.Store(nil)
	default:
		b.state.Store(new("told to leave CPUs " + ours.String() + " alone"))
	}
	return nil
}

func (b *Balancer) follow(ctx context.Context, quiet cpuset.Set) error {
	if err := b.journal.load(); err != nil {
		return err
	}
	known := &b.journal.content
	if quiet.IsZero() && known.Ours.IsZero() {
		return nil
	}
	daemon, err := findIRQBalance(ctx, b.host)
	if errors.Is(err, errNotRunning) {
		*known = ban{}
		return b.journal.remove()
	} else if err != nil {
		return err
	}
	replaced := b.learn(daemon, quiet)
	if quiet.IsZero() {
		return b.lift(ctx, daemon)
	}
	wanted := known.Own.Union(quiet)
	if wanted.Equal(known.Ours) && !replaced && !b.toldAt.IsZero() {
		if b.journal.exists() {
			return nil
		}
		return b.journal.save()
	}
	if len(wanted.String()) > longestBan {
		return fmt.Errorf("the list of CPUs is over the %d bytes that it can take; ban them in IRQBALANCE_BANNED_CPULIST, or stop it", longestBan)
	}
	known.Ours, b.toldAt = wanted, time.Time{}
	if err := b.journal.save(); err != nil {
		return err
	}
	return b.tell(ctx, daemon, wanted)
}

// learn keeps track of irqbalance's own ban, and reports whether somebody has replaced ours.
func (b *Balancer) learn(daemon irqbalance, quiet cpuset.Set) (replaced bool) {
	known := &b.journal.content
	if daemon.instance != known.Instance {
		*known = ban{Instance: daemon.instance, Own: daemon.banned}
		return false
	}
	expected := known.Own.Union(known.Ours)
	if !daemon.showsBan || b.toldAt.IsZero() || b.now().Sub(b.toldAt) < banLag || daemon.banned.Equal(expected) {
		return false
	}
	own := daemon.banned
	if expected.Within(own) { // it has added to ours
		own = own.Minus(known.Ours).Union(known.Own)
	}
	known.Own, known.OwnWasTold = own, true
	return !quiet.IsZero()
}

// lift leaves the rest of the ban in the journal: irqbalance goes on showing ours for a while, which must not pass for its own.
func (b *Balancer) lift(ctx context.Context, daemon irqbalance) error {
	known := &b.journal.content
	var own cpuset.Set
	if known.OwnWasTold && len(known.Own.String()) <= longestBan {
		own = known.Own
	}
	if !known.Ours.IsZero() {
		if err := b.tell(ctx, daemon, own); err != nil {
			return err
		}
	}
	known.Ours = cpuset.Set{}
	return b.journal.save()
}

func (b *Balancer) tell(ctx context.Context, daemon irqbalance, cpus cpuset.Set) error {
	err := daemon.ban(ctx, cpus)
	if err == nil {
		b.toldAt = b.now()
	}
	return err
}
