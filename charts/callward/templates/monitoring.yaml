{{- with .Values.monitoring }}
{{- if .dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{ include "callward.monitoringMetadata" (list $ "callward-dashboard" .dashboard.labels) }}
data:
  callward.json: {{ include "callward.dashboard" $ | quote }}
{{- end }}
{{- if .podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{ include "callward.monitoringMetadata" (list $ "callward" .podMonitor.labels) }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: [callward, callward-store]}
  podMetricsEndpoints:
    - port: metrics
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{ include "callward.monitoringMetadata" (list $ "callward-sidecars" .podMonitor.labels) }}
spec:
  # Agents' pods share no label. The port's name picks the sidecars.
  namespaceSelector: {any: true}
  selector: {}
  podMetricsEndpoints:
    - port: callward-admin
{{- end }}
{{- if .rules.enabled }}
{{- $rules := list }}
{{- range ($.Files.Get "monitoring/alerts.yaml" | fromYaml).rules }}
{{- if or $.Values.store.enabled (not (hasPrefix "CallwardStore" .alert)) }}
{{- $rules = append $rules (set . "expr" (include "callward.promql" .expr | replace "$namespace" ".+")) }}
{{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ include "callward.monitoringMetadata" (list $ "callward" .rules.labels) }}
spec:
  groups:
    - name: callward
      rules:
        {{- toYaml $rules | nindent 8 }}
{{- end }}
{{- end }}
