# Runs resource-topology-exporter against the plugin's PodResources socket. See docs/integrations.md.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: topology-exporter
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: topology-exporter
rules:
  - apiGroups: [topology.node.k8s.io]
    resources: [noderesourcetopologies]
    verbs: [get, create, update, patch]
  # To make each object's Node its owner.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: topology-exporter
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: topology-exporter}
subjects:
  - {kind: ServiceAccount, name: topology-exporter, namespace: kube-system}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: topology-exporter
  namespace: kube-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: topology-exporter
  template:
    metadata:
      labels:
        app.kubernetes.io/name: topology-exporter
    spec:
      serviceAccountName: topology-exporter
      # The exporter reads the allocatable CPUs only as it starts, so it must not start before the plugin enforces.
      nodeSelector:
        nri-cpupin.io/pinning: "true"
      tolerations:
        - operator: Exists
      containers:
        - name: exporter
          # Replace this with your image of it.
          image: resource-topology-exporter:dev
          command: [/bin/resource-topology-exporter]
          args:
            - --podresources-socket=unix:///pod-resources/kubelet.sock
            # The plugin's alignment.policy and alignment.scope. Unless both are given, it looks for the kubelet's.
            - --topology-manager-policy=single-numa-node
            - --topology-manager-scope=container
            - --sleep-interval=10s
            # Otherwise it would need the right to write its own pod's status.
            - --podreadiness=false
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
          securityContext:
            # Only root may open the socket.
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            seLinuxOptions: {type: spc_t}
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: pod-resources, mountPath: /pod-resources, readOnly: true}
      volumes:
        # The directory, since the plugin makes a new socket whenever it starts.
        - name: pod-resources
          hostPath: {path: /var/lib/nri-cpupin/pod-resources, type: Directory}
