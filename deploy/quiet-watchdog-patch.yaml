# Adds to quiet-patch.yaml the mount that the setting quiet.watchdog needs:
#   kubectl -n kube-system patch daemonset nri-cpupin --patch-file deploy/quiet-watchdog-patch.yaml
# On a kernel that is built without the lockup detector, the plugin's pod then cannot start.
spec:
  template:
    spec:
      containers:
        - name: nri-cpupin
          volumeMounts:
            - {name: watchdog, mountPath: /host/proc/sys/kernel/watchdog_cpumask}
      volumes:
        - name: watchdog
          hostPath: {path: /proc/sys/kernel/watchdog_cpumask, type: File}
