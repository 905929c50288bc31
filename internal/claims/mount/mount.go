// Package mount is how a claim travels in a container's spec.
package mount

import (
	"slices"
	"strings"

	"github.com/containerd/nri/pkg/api"

	"github.com/nri-cpupin/nri-cpupin/internal/claims"
)

const directory = "/.nri-cpupin/claims/"

// For returns the empty tmpfs that names the claim in a container's spec. Unlike a variable or an annotation, no
// pod can write one: all that the kubelet mounts is a bind mount. And unlike a device node, it works in a user namespace.
func For(c claims.Claim) *api.Mount {
	return &api.Mount{
		Type: "tmpfs", Source: claims.Driver, Options: []string{"ro", "nosuid", "nodev", "noexec", "size=4k"},
		Destination: directory + c.String(),
	}
}

// Is reports whether a mount names a claim.
func Is(m *api.Mount) bool { return m.GetType() == "tmpfs" && m.GetSource() == claims.Driver }

// Claims returns a container's claims.
func Claims(ctr *api.Container) (found []claims.Claim) {
	for _, m := range ctr.GetMounts() {
		if !Is(m) {
			continue
		}
		text, inside := strings.CutPrefix(m.GetDestination(), directory)
		if c, ok := claims.Parse(text); inside && ok && !slices.Contains(found, c) {
			found = append(found, c)
		}
	}
	return found
}
