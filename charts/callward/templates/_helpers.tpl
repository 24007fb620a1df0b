{{/* A cluster has one Callward, so its objects have one name whatever the release is called. */}}
{{- define "callward.metadata" -}}
name: callward
labels:
  {{- include "callward.selector" . | nindent 2 }}
  app.kubernetes.io/instance: {{ .Release.Name | quote }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "callward.namespacedMetadata" -}}
{{ include "callward.metadata" . }}
namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{- define "callward.selector" -}}
app.kubernetes.io/name: callward
{{- end }}

{{- define "callward.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* Takes the root and a path. The operator fills in caBundle, so that rendering is repeatable. */}}
{{- define "callward.webhook" -}}
admissionReviewVersions: [v1]
sideEffects: None
timeoutSeconds: 10
clientConfig:
  service: {name: callward, namespace: {{ (first .).Release.Namespace | quote }}, path: /admit/{{ last . }}}
{{- end }}

{{/* Never the operator's own namespace or kube-system, so that it cannot block its own recovery. */}}
{{- define "callward.enrolled" -}}
matchExpressions:
  - {key: callward.dev/environment, operator: Exists}
  - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, {{ .Release.Namespace | quote }}]}
{{- end }}

{{/* Only a service account outside those two namespaces can be an agent's. */}}
{{- define "callward.couldBeAgent" -}}
name: could-be-an-agent
expression: >-
  request.userInfo.username.startsWith('system:serviceaccount:') &&
  !(request.userInfo.username.split(':')[2] in ['kube-system', '{{ .Release.Namespace }}'])
{{- end }}

{{- define "callward.storeMetadata" -}}
{{- $own := dict "name" "callward-store" "labels" (dict "app.kubernetes.io/name" "callward-store") }}
{{- merge $own (include "callward.namespacedMetadata" . | fromYaml) | toYaml }}
{{- end }}

{{/* What the pods of the operator and of the store have in common. */}}
{{- define "callward.podAnnotations" -}}
{{ merge (dict) .Values.podAnnotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" "8080") | toJson }}
{{- end }}

{{- define "callward.podPlacement" -}}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $field, $value := pick .Values "priorityClassName" "nodeSelector" "tolerations" }}
{{- if $value }}
{{ $field }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{- define "callward.portsAndProbes" -}}
ports:
  - {name: https, containerPort: 8443}
  - {name: metrics, containerPort: 8080}
readinessProbe:
  httpGet: {path: /ready, port: metrics}
  periodSeconds: 2
  timeoutSeconds: 5
livenessProbe:
  httpGet: {path: /live, port: metrics}
  timeoutSeconds: 5
  failureThreshold: 6
{{- end }}
