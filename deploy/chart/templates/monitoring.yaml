{{- $labels := dict "app.kubernetes.io/name" "nri-cpupin" }}
{{- if (.Values.podMonitor).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- merge (dict) (.Values.podMonitor.labels | default dict) $labels | toYaml | nindent 4 }}
spec:
  # Names the job nri-cpupin, by which the alerts know a plugin that never answered.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: nri-cpupin
    matchExpressions:
      - key: app.kubernetes.io/instance
        operator: In
        values:
          - {{ quote .Release.Name }}
          {{- range $name, $_ := .Values.pools }}
          - {{ printf "%s-%s" $.Release.Name $name | quote }}
          {{- end }}
  podMetricsEndpoints:
    - port: metrics
      # The metrics' namespace, pod and container are those of the pinned container.
      honorLabels: true
      {{- with .Values.podMonitor.interval }}
      interval: {{ . }}
      {{- end }}
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
{{- if (.Values.prometheusRule).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- merge (dict) (.Values.prometheusRule.labels | default dict) $labels | toYaml | nindent 4 }}
spec:
  {{- .Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}
