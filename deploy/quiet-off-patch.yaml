# Takes away what quiet-patch.yaml and quiet-watchdog-patch.yaml have added.
# The plugin needs these mounts to put things back, so follow docs/install.md.
spec:
  template:
    spec:
      containers:
        - name: nri-cpupin
          env:
            - {name: NRI_CPUPIN_QUIET_CONTAINERS, $patch: delete}
          volumeMounts:
            - {mountPath: /host/proc/irq, $patch: delete}
            - {mountPath: /host/sys/devices/virtual/workqueue, $patch: delete}
            - {mountPath: /host/sys/devices/system/cpu, $patch: delete}
            - {mountPath: /host/proc/sys/kernel/watchdog_cpumask, $patch: delete}
      volumes:
        - {name: interrupts, $patch: delete}
        - {name: workqueues, $patch: delete}
        - {name: cpus, $patch: delete}
        - {name: watchdog, $patch: delete}
