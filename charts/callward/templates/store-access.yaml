{{- if .Values.store.enabled }}
{{- $metadata := include "callward.storeMetadata" . | fromYaml }}
{{- $service := "https:callward-store:https" }}
apiVersion: v1
kind: ServiceAccount
metadata: {{ toJson $metadata }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ omit $metadata "namespace" | toJson }}
rules:
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [callward.dev], resources: [auditpasses, clusterauditpasses], verbs: [get, list, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ toJson $metadata }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [callward, callward-issued], verbs: [get]}
{{- range $kind, $own := dict "ClusterRole" (omit $metadata "namespace") "Role" $metadata }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $own }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: callward-store}
subjects:
  - {kind: ServiceAccount, name: callward-store, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
---
# Anyone may knock through the API server. The store answers only those who show a pass.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ merge (dict "name" "callward-store-proxy") $metadata | toJson }}
rules:
  - {apiGroups: [""], resources: [services/proxy], resourceNames: [{{ quote $service }}], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ merge (dict "name" "callward-store-proxy") $metadata | toJson }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: callward-store-proxy}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
---
# Bind this with a RoleBinding for one namespace's trail, or with a ClusterRoleBinding for all.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ merge (dict "name" "callward-auditor") (omit $metadata "namespace") | toJson }}
rules:
  - {apiGroups: [callward.dev], resources: [auditpasses, clusterauditpasses], verbs: [create]}
{{- range $kind, $scope := dict "AuditPass" "Namespaced" "ClusterAuditPass" "Cluster" }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: {{ lower $kind }}es.callward.dev}
spec:
  group: callward.dev
  scope: {{ $scope }}
  names: {kind: {{ $kind }}, plural: {{ lower $kind }}es}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: Lets whoever knows the secret whose SHA-256 is its name read the audit trail for five minutes.
          type: object
          properties:
            store:
              description: The API server's path to the store.
              type: string
              maxLength: 200
              default: /api/v1/namespaces/{{ $.Release.Namespace }}/services/{{ $service }}/proxy
{{- end }}
{{- end }}
