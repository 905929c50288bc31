# The right to delete pods, for a reporter that has NRI_CPUPIN_DELETE_REFUSED_PODS=true.
# The admission policy in reporter.yaml confines it. See docs/kubernetes.md.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nri-cpupin-reporter-delete
  labels:
    app.kubernetes.io/name: nri-cpupin
rules:
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nri-cpupin-reporter-delete
  labels:
    app.kubernetes.io/name: nri-cpupin
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nri-cpupin-reporter-delete}
subjects:
  - {kind: ServiceAccount, name: nri-cpupin-reporter, namespace: kube-system}
