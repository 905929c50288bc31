package plugin

// Status is what tests read of "nri-cpupin status -o json". CPUs is the type
// that a list of CPUs is read into: string, or one with an UnmarshalText method.
type Status[CPUs any] struct {
	Live, Synchronized             bool
	Mode, Runtime                  string
	Enforcement, EnforcementReason string
	ReservedCPUs, SharedCPUs       CPUs
	Containers, Waiting            []Container[CPUs]
	Refusals                       []struct{ Pod, Name string }
	Problems                       []string
	Quiet                          QuietState[CPUs]
	StuckCgroups                   []struct {
		Path  string
		Tasks []struct{ Name string }
	}
}

// A Container is one entry of a Status.
type Container[CPUs any] struct {
	Pod, Name, State       string
	CPUs                   CPUs
	Enforcement, OutOfLine string
	Late                   bool
	Quiet                  Quiet[CPUs]
}

// Quiet is what a Container gets besides its CPUs.
type Quiet[CPUs any] struct {
	CPUs, HousekeepingCPUs CPUs
}

// QuietState is how far the node is as its quiet containers need it.
type QuietState[CPUs any] struct {
	Containers string
	Watchdog   bool
	CPUs       CPUs
	Faults     []string
	LateStarts int
}
