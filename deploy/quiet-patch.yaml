# Keeps interrupts and kernel work off the CPUs of pods that ask for it:
#   kubectl -n kube-system patch daemonset nri-cpupin --patch-file deploy/quiet-patch.yaml
spec:
  template:
    spec:
      containers:
        - name: nri-cpupin
          # Not a flag, since a patch replaces all of args, and partition-patch.yaml does so.
          env:
            - {name: NRI_CPUPIN_QUIET_CONTAINERS, value: on-request}
          # Writable even where a runtime makes all of /host read-only. irqbalance's socket needs no such mount.
          volumeMounts:
            - {name: interrupts, mountPath: /host/proc/irq}
            - {name: workqueues, mountPath: /host/sys/devices/virtual/workqueue}
            - {name: cpus, mountPath: /host/sys/devices/system/cpu}
      # Every kernel has these. The watchdog's file, which some lack, is in quiet-watchdog-patch.yaml.
      volumes:
        - name: interrupts
          hostPath: {path: /proc/irq, type: Directory}
        - name: workqueues
          hostPath: {path: /sys/devices/virtual/workqueue, type: Directory}
        - name: cpus
          hostPath: {path: /sys/devices/system/cpu, type: Directory}
