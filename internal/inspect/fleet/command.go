// Package fleet is "kubectl cpupin". It reads what the reporter has published, and runs the
// nodes' own commands for the rest. It builds for Linux, macOS and Windows.
package fleet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/nri-cpupin/nri-cpupin/internal/inspect/terminal"
)

// errReported makes the exit status 1 where the output has already said why.
var errReported = errors.New("see the output")

// Run carries out a command line, and returns its exit status.
func Run(ctx context.Context, version string, args []string, stdout, stderr io.Writer) int {
	root := newRoot(version)
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	// client-go logs errors that it also returns.
	err := root.ExecuteContext(klog.NewContext(ctx, logr.Discard()))
	if err == nil {
		return 0
	}
	if !errors.Is(err, errReported) {
		fmt.Fprint(stderr, plainLines("error: "+err.Error()))
	}
	return 1
}

// plainLines keeps the line breaks of text, and ends it with one.
func plainLines(text string) string {
	var out strings.Builder
	for line := range strings.SplitSeq(strings.TrimSpace(text), "\n") {
		out.WriteString(terminal.Plain(line) + "\n")
	}
	return out.String()
}

type flags struct {
	kube        *genericclioptions.ConfigFlags
	version     string
	output      format
	selector    string
	parallel    int
	nodeTimeout time.Duration
}

func newRoot(version string) *cobra.Command {
	f := &flags{kube: genericclioptions.NewConfigFlags(true), version: version}
	f.kube.CacheDir = nil // nothing is cached
	root := &cobra.Command{
		Use:         "kubectl-cpupin",
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl cpupin"},
		Short:       "Show the exclusive CPUs that nri-cpupin gives to containers",
		Example: `  kubectl cpupin status          # is it working on every node?
  kubectl cpupin status node-1   # who has which CPU?
  kubectl cpupin explain db      # why is this pod pinned, or not?
  kubectl cpupin verify          # does each node's kernel agree?
  kubectl cpupin doctor          # is each node ready?`,
		Version:      fmt.Sprintf("%s %s %s/%s", version, runtime.Version(), runtime.GOOS, runtime.GOARCH),
		SilenceUsage: true, SilenceErrors: true,
	}
	f.kube.AddFlags(root.PersistentFlags())
	root.PersistentFlags().Lookup("namespace").Usage = "for explain, the pod's namespace; otherwise the plugin's, which is looked for in all"
	timeout := root.PersistentFlags().Lookup("request-timeout")
	timeout.Usage, timeout.DefValue = "how long the API server has to answer each request", requestTimeout.String()
	root.CompletionOptions.DisableDefaultCmd = true
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(f.statusCommand(), f.explainCommand(), f.checkCommand(verifyCheck), f.checkCommand(doctorCheck), &cobra.Command{
		Use: "version", Short: "Print the version of this program", Args: cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) { fmt.Fprintln(cmd.OutOrStdout(), root.Use, root.Version) },
	})
	return root
}

// withCluster gives a command the flags that all share. Kind is what its arguments name.
func (f *flags) withCluster(kind string, cmd *cobra.Command, run func(*cobra.Command, *cluster, []string) error) *cobra.Command {
	set := cmd.Flags()
	set.StringVarP((*string)(&f.output), "output", "o", "", "output `FORMAT`: wide, json or yaml")
	set.StringVarP(&f.selector, "selector", "l", "", "label `QUERY` that selects the "+kind+"s")
	set.IntVar(&f.parallel, "parallel", 32, "how many nodes are asked at a time")
	set.DurationVar(&f.nodeTimeout, "node-timeout", 20*time.Second, "how long each node has to answer")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := f.validate(kind, args); err != nil {
			return err
		}
		c, err := f.connect(cmd.ErrOrStderr())
		if err != nil {
			return err
		}
		// As kubectl get -o name prints them.
		for i := range args {
			args[i] = strings.TrimPrefix(strings.TrimPrefix(args[i], kind+"s/"), kind+"/")
		}
		return run(cmd, c, args)
	}
	return cmd
}

func (f *flags) validate(kind string, args []string) error {
	_, err := labels.Parse(f.selector)
	switch {
	case err != nil:
		return fmt.Errorf("--selector: %w", err)
	case f.selector != "" && len(args) > 0:
		return fmt.Errorf("name %ss or give --selector, not both", kind)
	case !slices.Contains([]format{narrow, wide, asJSON, asYAML}, f.output):
		return fmt.Errorf("--output is %q; write wide, json or yaml", f.output)
	case f.parallel < 1:
		return errors.New("--parallel must be 1 or more")
	case f.nodeTimeout <= 0:
		return errors.New("--node-timeout must be more than 0, such as 20s")
	}
	return nil
}

func (f *flags) connect(stderr io.Writer) (*cluster, error) {
	config, err := f.kube.ToRESTConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster is configured; set KUBECONFIG, or give --kubeconfig")
	}
	if err != nil {
		return nil, err
	}
	config.UserAgent = "kubectl-cpupin/" + f.version
	return newCluster(config, f.parallel, f.nodeTimeout, progressOn(stderr))
}

func (f *flags) scope(nodes []string) scope {
	return scope{nodes: nodes, selector: f.selector, namespace: *f.kube.Namespace, namespaceFlag: "-n"}
}

func (f *flags) statusCommand() *cobra.Command {
	var live bool
	cmd := f.withCluster("node", &cobra.Command{
		Use:   "status [NODE]",
		Short: "Show a row for each node, or who has each CPU of one",
		Long: `Status shows each node's mode, version, pinned and free CPUs by NUMA node, gate
and problems. It reads them from the Node where the reporter is on, and asks the
node's plugin otherwise. With a NODE, it asks for that node's map of CPUs.`,
		Example: "  kubectl cpupin status\n  kubectl cpupin status -l pool=db -o wide\n  kubectl cpupin status node-1",
		Args:    cobra.MaximumNArgs(1),
	}, func(cmd *cobra.Command, c *cluster, args []string) error {
		targets, err := c.find(cmd.Context(), f.scope(args))
		if err != nil {
			return err
		}
		if len(args) > 0 {
			return c.printNodeStatus(cmd.Context(), cmd.OutOrStdout(), targets[0], f.output)
		}
		result := c.status(cmd.Context(), targets, live)
		return f.output.print(cmd.OutOrStdout(), result, result.complete())
	})
	cmd.Flags().BoolVar(&live, "live", false, "ask each node's plugin, even where the reporter is on")
	return cmd
}

func (f *flags) checkCommand(k check) *cobra.Command {
	return f.withCluster("node", &cobra.Command{
		Use:   k.name + " [NODE...]",
		Short: k.purpose,
		Long: k.purpose + `.

It runs "nri-cpupin ` + k.name + `" on the nodes side by side, and groups equal findings.
It exits 1 if any node fails, or could not be checked.`,
		Example: fmt.Sprintf("  kubectl cpupin %[1]s\n  kubectl cpupin %[1]s node-1\n  kubectl cpupin %[1]s -l pool=db -o json", k.name),
	}, func(cmd *cobra.Command, c *cluster, args []string) error {
		targets, err := c.find(cmd.Context(), f.scope(args))
		if err != nil {
			return err
		}
		result := c.check(cmd.Context(), targets, k)
		return f.output.print(cmd.OutOrStdout(), result, result.OK)
	})
}

func (f *flags) explainCommand() *cobra.Command {
	plugins := scope{namespaceFlag: "--plugin-namespace"}
	cmd := f.withCluster("pod", &cobra.Command{
		Use:   "explain POD...",
		Short: "Say why each container of a pod is pinned, waiting or shared",
		Long: `Explain says where each container of a pod runs, why, and how to change that.
Where the reporter is on, the role "view" in the pod's namespace is enough.
Otherwise it asks the node's plugin. It exits 1 if it could not find out.`,
		Example: "  kubectl cpupin explain db\n  kubectl cpupin explain -n shop -l app=web",
	}, func(cmd *cobra.Command, c *cluster, args []string) error {
		if len(args) == 0 && f.selector == "" {
			return errors.New("name a pod, as in: kubectl cpupin explain db")
		}
		namespace, _, err := f.kube.ToRawKubeConfigLoader().Namespace()
		if err != nil {
			return err
		}
		pods, err := c.findPods(cmd.Context(), namespace, f.selector, args)
		if err != nil {
			return err
		}
		result := c.explain(cmd.Context(), pods, plugins)
		return f.output.print(cmd.OutOrStdout(), result, result.complete())
	})
	cmd.Flags().StringVar(&plugins.namespace, "plugin-namespace", "", "the plugin's `NAMESPACE`, which is otherwise looked for in all")
	return cmd
}
