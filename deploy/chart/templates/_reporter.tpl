{{/* What deploy/reporter-patch.yaml adds to a pod. That file gives the reason for each setting. */}}
{{- define "nri-cpupin.reporterContainer" -}}
- name: reporter
  image: {{ quote .image }}
  imagePullPolicy: {{ .imagePullPolicy }}
  command: [/bin/nri-cpupin-reporter]
  env:
    - name: NODE_NAME
      valueFrom:
        fieldRef: {fieldPath: spec.nodeName}
    {{- if .reporter.deleteRefusedPods }}
    - {name: NRI_CPUPIN_DELETE_REFUSED_PODS, value: "true"}
    {{- end }}
    {{- range .reporter.extraEnv }}
    - {{ toJson . }}
    {{- end }}
  {{- /* "helm upgrade --reuse-values" from a chart without the reporter brings no default. */}}
  resources: {{ .reporter.resources | default (dict "requests" (dict "cpu" "10m" "memory" "32Mi")) | toJson }}
  terminationMessagePolicy: FallbackToLogsOnError
  securityContext:
    runAsUser: 59842
    runAsGroup: 59842
    runAsNonRoot: true
    readOnlyRootFilesystem: true
    allowPrivilegeEscalation: false
    seccompProfile: {type: RuntimeDefault}
    capabilities:
      drop: [ALL]
  volumeMounts:
    - {name: reporter-status, mountPath: /run/nri-cpupin, readOnly: true}
    - {name: reporter-token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
{{- end }}

{{- define "nri-cpupin.reporterVolumes" -}}
- name: reporter-status
  emptyDir: {medium: Memory}
- name: reporter-token
  projected:
    sources:
      - serviceAccountToken: {path: token}
      - configMap:
          name: kube-root-ca.crt
          items:
            - {key: ca.crt, path: ca.crt}
{{- end }}
