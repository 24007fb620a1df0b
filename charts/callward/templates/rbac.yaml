apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "callward.namespacedMetadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "callward.metadata" . | nindent 2 }}
rules:
  - apiGroups: [callward.dev]
    resources: [toolpolicies, clustertoolpolicies]
    verbs: [list, watch]
  - apiGroups: [callward.dev]
    resources: [toolapprovals]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [callward.dev]
    resources: [toolpolicies/status, clustertoolpolicies/status, toolapprovals/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods, services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  # To restart workloads whose pods need a sidecar.
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets]
    verbs: [get, patch]
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  # To check that a policy's author may read the Secrets that it names.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [callward]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "callward.namespacedMetadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [callward, callward-issued]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [callward]
    verbs: [update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [callward]
    verbs: [get, patch]
{{- range $kind, $metadata := dict "ClusterRole" "callward.metadata" "Role" "callward.namespacedMetadata" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include $metadata $ | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: callward}
subjects:
  - {kind: ServiceAccount, name: callward, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
