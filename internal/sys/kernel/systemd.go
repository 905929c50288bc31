package kernel

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
	godbus "github.com/godbus/dbus/v5"
)

// systemdTimeout is for each call. A busy node can have calls to make for much longer.
const systemdTimeout = 10 * time.Second

// WithSystemd implements Kernel.
func (Linux) WithSystemd(ctx context.Context, use func(SetProperties) error) error {
	ctx, renew, cancel := untilSilence(ctx)
	defer cancel()
	return connect(ctx, func(conn *dbus.Conn) error {
		return use(func(unit string, values map[string]any) error {
			renew()
			var properties []dbus.Property
			for name, value := range values {
				properties = append(properties, dbus.Property{Name: name, Value: godbus.MakeVariant(value)})
			}
			err := conn.SetUnitPropertiesContext(ctx, unit, true, properties...)
			if _, answered := errors.AsType[godbus.Error](err); answered {
				return fmt.Errorf("%w: %w", ErrRefused, err)
			}
			return err
		})
	})
}

// StopSlice implements Kernel. An ordinary stop would also stop, and
// so kill, any scope that has appeared in it; this mode stops the slice alone.
func (Linux) StopSlice(ctx context.Context, unit string) error {
	ctx, cancel := context.WithTimeout(ctx, systemdTimeout)
	defer cancel()
	return connect(ctx, func(conn *dbus.Conn) error {
		_, err := conn.StopUnitContext(ctx, unit, "ignore-requirements", nil)
		return err
	})
}

// connect connects anew each time: systemd sends every signal to a direct
// client, and drops it when it re-executes.
func connect(ctx context.Context, use func(*dbus.Conn) error) error {
	conn, err := dbus.NewSystemdConnectionContext(ctx)
	if err != nil {
		return fmt.Errorf("connecting to systemd: %w", err)
	}
	defer conn.Close()
	return use(conn)
}

// untilSilence returns a context that ends systemdTimeout after the last call of renew.
func untilSilence(parent context.Context) (ctx context.Context, renew, cancel func()) {
	ctx, end := context.WithCancel(parent)
	timer := time.AfterFunc(systemdTimeout, end)
	return ctx, func() { timer.Reset(systemdTimeout) }, func() {
		timer.Stop()
		end()
	}
}
