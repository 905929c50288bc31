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

// Balancer is the follower that tells irqbalance which CPUs to leave alone. It is apart from
// the Keeper since irqbalance can take 10 s to answer. Only State may be called beside Reconcile.
type Balancer struct {
	host    Host
	journal journal[ban]
	now     func() time.Time
	state   atomic.Pointer[string]
}

// A ban is what is known of one run of irqbalance.
type ban struct {
	Instance string `json:"instance"`
	// Own is the CPUs that it would leave alone without us. Ours replaces that ban, and so includes it.
	Own cpuset.Set `json:"own"`
	// OwnWasTold is set if Own came through its socket, and not from its environment, to which it can go back by itself.
	OwnWasTold bool       `json:"ownWasTold,omitempty"`
	Ours       cpuset.Set `json:"ours"`
	// ToldAt is zero while a command is still to be sent.
	ToldAt time.Time `json:"toldAt,omitzero"`
	// Lifting is set from the end of our ban until it has been seen what irqbalance went back to.
	Lifting bool `json:"lifting,omitempty"`
}

// NewBalancer returns a Balancer. It asks irqbalance nothing until a container is quiet, or its journal says that one was.
func NewBalancer(host Host, stateDir string) *Balancer {
	return &Balancer{host: host, journal: journal[ban]{path: filepath.Join(stateDir, "irqbalance.json")}, now: time.Now}
}

// NotTold begins a State that is a failure.
const NotTold = "not told: "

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
		b.state.Store(new(NotTold + err.Error()))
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
	if quiet.IsZero() && known.Ours.IsZero() && !known.Lifting {
		return nil
	}
	daemon, err := findIRQBalance(ctx, b.host)
	if errors.Is(err, errNotRunning) {
		*known = ban{}
		return b.journal.remove()
	} else if err != nil {
		return err
	}
	b.learn(daemon)
	switch wanted := known.Own.Union(quiet); {
	case quiet.IsZero():
		return b.lift(ctx, daemon)
	case wanted.Equal(known.Ours) && !known.ToldAt.IsZero() && b.journal.exists():
		return nil
	default:
		return b.impose(ctx, daemon, wanted)
	}
}

// learn keeps track of irqbalance's own ban.
func (b *Balancer) learn(daemon irqbalance) {
	known := &b.journal.content
	if daemon.instance != known.Instance {
		*known = ban{Instance: daemon.instance, Own: daemon.banned}
		return
	}
	if !daemon.showsBan || known.ToldAt.IsZero() || b.now().Sub(known.ToldAt) < daemon.lag {
		return
	}
	expected, lifting := known.Own.Union(known.Ours), known.Lifting
	known.Lifting = false
	switch {
	case daemon.banned.Equal(expected):
		return
	case lifting: // the ban that it had before ours did not come from its environment
	case expected.Within(daemon.banned): // somebody has added to ours
		known.Own = daemon.banned.Minus(known.Ours).Union(known.Own)
	default:
		known.Own = daemon.banned
	}
	known.OwnWasTold, known.ToldAt = true, time.Time{}
}

func (b *Balancer) impose(ctx context.Context, daemon irqbalance, cpus cpuset.Set) error {
	if len(cpus.String()) > longestBan {
		return fmt.Errorf("the list of CPUs is over the %d bytes that it can take; ban them in IRQBALANCE_BANNED_CPULIST, or stop it", longestBan)
	}
	known := &b.journal.content
	known.Ours, known.ToldAt, known.Lifting = cpus, time.Time{}, false
	if err := b.journal.save(); err != nil {
		return err
	}
	if err := daemon.ban(ctx, cpus); err != nil {
		return err
	}
	known.ToldAt = b.now()
	return b.journal.save()
}

// lift leaves the rest in the journal: irqbalance goes on showing our ban for a while, which must not pass for its own.
func (b *Balancer) lift(ctx context.Context, daemon irqbalance) error {
	known := &b.journal.content
	var own cpuset.Set
	if known.OwnWasTold && len(known.Own.String()) <= longestBan {
		own = known.Own
	}
	if !known.Ours.IsZero() || known.ToldAt.IsZero() && !own.IsZero() {
		if err := daemon.ban(ctx, own); err != nil {
			return err
		}
		known.Ours, known.ToldAt = cpuset.Set{}, b.now()
		known.Lifting = daemon.showsBan && !known.OwnWasTold && !known.Own.IsZero()
	}
	return b.journal.save()
}
