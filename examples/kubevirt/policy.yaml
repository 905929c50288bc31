# Sends KubeVirt's virtual machines with dedicated CPUs to nodes where the plugin enforces. See docs/integrations.md.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata:
  name: nri-cpupin-kubevirt
spec:
  matchConstraints:
    objectSelector:
      matchLabels:
        kubevirt.io: virt-launcher
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
  # The label has no prefix before KubeVirt 1.8.
  matchConditions:
    - name: has-dedicated-cpus
      expression: |
        ["kubevirt.io/cpumanager", "cpumanager"].exists(label, object.spec.?nodeSelector[?label].orValue("") == "true")
  variables:
    - name: required
      expression: object.metadata.?annotations[?"required-plugins.noderesource.dev"].orValue("").trim()
  failurePolicy: Fail
  reinvocationPolicy: Never
  # An ApplyConfiguration would deny a pod that has a variable or a port twice.
  mutations:
    # KubeVirt keeps its label false on a node whose kubelet does not run the static policy.
    - patchType: JSONPatch
      jsonPatch:
        expression: |
          ["kubevirt.io/cpumanager", "cpumanager"].filter(label, label in object.spec.nodeSelector).map(label,
            JSONPatch{op: "remove", path: "/spec/nodeSelector/" + jsonpatch.escapeKey(label)}
          ) + [
            JSONPatch{op: "add", path: "/spec/nodeSelector/" + jsonpatch.escapeKey("nri-cpupin.io/pinning"), value: "true"}
          ]
    # A launcher reads its cpuset once, so it must not start unpinned. The value is a YAML list,
    # which may name other plugins already: in brackets, or as lines that start with a dash.
    - patchType: JSONPatch
      jsonPatch:
        expression: |
          (has(object.metadata.annotations) ? [] : [JSONPatch{op: "add", path: "/metadata/annotations", value: {}}]) + [
            JSONPatch{
              op: "add",
              path: "/metadata/annotations/required-plugins.noderesource.dev",
              value:
                variables.required == "" ? '["nri-cpupin"]' :
                variables.required.startsWith("[") ? '["nri-cpupin", ' + variables.required.substring(1) :
                "- nri-cpupin\n" + variables.required
            }
          ]
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: nri-cpupin-kubevirt
spec:
  policyName: nri-cpupin-kubevirt
