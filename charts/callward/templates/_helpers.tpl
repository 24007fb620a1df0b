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
