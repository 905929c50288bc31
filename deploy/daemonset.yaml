# Runs nri-cpupin on every Linux node. See docs/install.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: nri-cpupin
  namespace: kube-system
  labels:
    app.kubernetes.io/name: nri-cpupin
data:
  config.yaml: |
    # Edits take effect without a restart, and move no running pinned container.
    # "observe" changes nothing on the node and reports what it would do.
    mode: enforce
    # CPUs that are never pinned. The default is what the kubelet reserves, and at least one.
    # reservedCPUs: "0-1"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nri-cpupin
  namespace: kube-system
  labels:
    app.kubernetes.io/name: nri-cpupin
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: nri-cpupin
      app.kubernetes.io/instance: nri-cpupin
  updateStrategy:
    # Two instances on one node would conflict.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nri-cpupin
        app.kubernetes.io/instance: nri-cpupin
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9842"
        # Lets this pod start on a runtime that requires the plugin for every container.
        tolerate-missing-nri-plugins.noderesource.dev: "true"
    spec:
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      # To start before the CNI is up.
      hostNetwork: true
      # To name the processes that can run on a pinned CPU, or that keep a cgroup alive.
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: nri-cpupin
          image: nri-cpupin:dev
          imagePullPolicy: IfNotPresent
          args:
            - --listen=[$(HOST_IP)]:9842
            - --host-root=/host
          env:
            - name: HOST_IP
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
            # The same for commands run by "kubectl exec", and after a patch that replaces args.
            - {name: NRI_CPUPIN_HOST_ROOT, value: /host}
          ports:
            - {name: metrics, containerPort: 9842}
          # Ready means registered and synchronised. A runtime that is away does not fail liveness.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          # No CPU limit: a throttled reply would delay every container on the node.
          resources:
            requests: {cpu: 50m, memory: 64Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # Root owns the NRI socket and the cgroup files.
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            seccompProfile: {type: RuntimeDefault}
            seLinuxOptions: {type: spc_t}
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /etc/nri-cpupin, readOnly: true}
            - {name: nri, mountPath: /var/run/nri, readOnly: true}
            - {name: state, mountPath: /var/lib/nri-cpupin}
            - {name: cgroup, mountPath: /sys/fs/cgroup}
            - {name: systemd, mountPath: /run/systemd, readOnly: true}
            # Without propagation this mount would keep other pods' volumes from unmounting.
            - {name: host-root, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
      # Directories are created only in /run and /var, which are writable where the root is not.
      volumes:
        - name: config
          configMap: {name: nri-cpupin}
        # The directory, since the runtime makes a new socket whenever it starts.
        - name: nri
          hostPath: {path: /var/run/nri, type: DirectoryOrCreate}
        # The checkpoint, which has to outlive the pod.
        - name: state
          hostPath: {path: /var/lib/nri-cpupin, type: DirectoryOrCreate}
        - name: cgroup
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        # systemd undoes at its next reload whatever it was not told of. Without systemd this stays empty.
        - name: systemd
          hostPath: {path: /run/systemd, type: DirectoryOrCreate}
        # The kubelet's reservation, its CPU policy, and which pods it still knows, wherever its
        # command line puts them. docs/security.md says how to do without this mount.
        - name: host-root
          hostPath: {path: /, type: Directory}
