// Command nri-cpupin-gate holds back containers that need exclusive CPUs while the nri-cpupin plugin is down.
package main

import (
	"context"
	"flag"
	"fmt"
	"net"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strconv"
	"syscall"

	"github.com/containerd/nri/pkg/api"
	"github.com/sirupsen/logrus"

	"github.com/nri-cpupin/nri-cpupin/internal/gate"
	"github.com/nri-cpupin/nri-cpupin/internal/gate/install"
	"github.com/nri-cpupin/nri-cpupin/internal/gate/orders"
)

// version is set by the linker.
var version = "dev"

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, install.Program+":", err)
		os.Exit(1)
	}
}

func run() (err error) {
	params := gate.Params{Half: orders.InPod, Log: logrus.StandardLogger()}
	socket := flag.String("nri-socket", api.DefaultSocketPath, "`PATH` of the runtime's NRI socket")
	flag.StringVar(&params.StateDir, "state-dir", install.DefaultStateDir, "the plugin's state `DIR`")
	flag.StringVar(&params.SysfsRoot, "sysfs-root", "/sys", "`DIR` of sysfs")
	flag.StringVar(&params.HostRoot, "host-root", "", "install this program in opt/nri/plugins below `DIR`")
	printVersion := flag.Bool("version", false, "print the version")
	flag.Parse()
	if *printVersion {
		fmt.Printf("%s version %s %s %s/%s\n", install.Program, version, runtime.Version(), runtime.GOOS, runtime.GOARCH)
		return nil
	}
	// It answers one request at a time, and must stay small on any machine.
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(25)
	params.Binary, err = os.Executable()
	if err != nil {
		return err
	}
	if _, set := os.LookupEnv("GODEBUG"); !set {
		// Transparent huge pages would double its heap, and can be turned off only before it starts. If this fails, it goes on with them.
		_ = syscall.Exec(params.Binary, os.Args, append(os.Environ(), "GODEBUG=disablethp=1"))
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()

	fd, err := strconv.Atoi(os.Getenv(api.PluginSocketEnvVar))
	if err != nil {
		gate.RunInPod(ctx, params, *socket)
		return nil //nolint:nilerr // the runtime has not launched it
	}
	file := os.NewFile(uintptr(fd), "the runtime")
	conn, err := net.FileConn(file)
	if err != nil {
		return err
	}
	_ = file.Close() // conn has a copy
	// The stub refuses a name that is given twice.
	os.Clearenv()
	params.Half, params.StateDir = orders.Launched, install.StateDirOf(params.Binary)
	return gate.RunLaunched(ctx, params, conn)
}
