# Points Scylla Operator's tuning daemon at the plugin's PodResources socket. See docs/integrations.md.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata:
  name: nri-cpupin-scylla
spec:
  matchConstraints:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: scylla-operator-node-tuning
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
  matchConditions:
    # The tuning jobs run in the same namespace.
    - name: is-the-daemon
      expression: object.spec.containers.exists(c, c.name == "scylla-node-config")
  failurePolicy: Fail
  reinvocationPolicy: Never
  mutations:
    # The daemon runs chrooted in the node's file system, so this is the node's path and needs no mount.
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: |
          Object{spec: Object.spec{containers: [Object.spec.containers{
            name: "scylla-node-config",
            env: [Object.spec.containers.env{
              name: "SCYLLA_OPERATOR_KUBELET_POD_RESOURCES_ENDPOINT",
              value: "unix:///var/lib/nri-cpupin/pod-resources/kubelet.sock"
            }]
          }]}}
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: nri-cpupin-scylla
spec:
  policyName: nri-cpupin-scylla
