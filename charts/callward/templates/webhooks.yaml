{{- if not .Values.emergencyBypass }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "callward.metadata" . | nindent 2 }}
webhooks:
  - name: inject.callward.dev
    {{- include "callward.webhook" (list . "inject") | nindent 4 }}
    failurePolicy: Fail
    reinvocationPolicy: IfNeeded
    namespaceSelector:
      {{- include "callward.enrolled" . | nindent 6 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
  - name: answers.callward.dev
    {{- include "callward.webhook" (list . "answers") | nindent 4 }}
    failurePolicy: Fail
    rules:
      - {apiGroups: [callward.dev], apiVersions: [v1alpha1], operations: [UPDATE], resources: [toolapprovals]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "callward.metadata" . | nindent 2 }}
webhooks:
  - name: pods.callward.dev
    {{- include "callward.webhook" (list . "pods") | nindent 4 }}
    failurePolicy: Fail
    namespaceSelector:
      {{- include "callward.enrolled" . | nindent 6 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods, pods/ephemeralcontainers]}
    # Other updates, such as a Job removing its finalizer, must not wait for the operator.
    matchConditions:
      - name: new-or-changes-containers
        expression: >-
          oldObject == null ||
          object.spec.?ephemeralContainers != oldObject.spec.?ephemeralContainers ||
          object.spec.?initContainers.orValue([]).map(c, c.image) != oldObject.spec.?initContainers.orValue([]).map(c, c.image)

  - name: policies.callward.dev
    {{- include "callward.webhook" (list . "policies") | nindent 4 }}
    failurePolicy: Fail
    namespaceSelector:
      {{- include "callward.enrolled" . | nindent 6 }}
    rules:
      - {apiGroups: [callward.dev], apiVersions: [v1alpha1], operations: [CREATE, UPDATE], resources: [toolpolicies, clustertoolpolicies]}
  # A namespace that is not enrolled gets the same check, and never notices an outage.
  - name: unenrolled-policies.callward.dev
    {{- include "callward.webhook" (list . "policies") | nindent 4 }}
    failurePolicy: Ignore
    namespaceSelector:
      matchExpressions:
        - {key: callward.dev/environment, operator: DoesNotExist}
    rules:
      - {apiGroups: [callward.dev], apiVersions: [v1alpha1], operations: [CREATE, UPDATE], resources: [toolpolicies]}

  # In every namespace, so that taking one out for a moment cannot be used to forge a vote.
  - name: approvals.callward.dev
    {{- include "callward.webhook" (list . "approvals") | nindent 4 }}
    failurePolicy: Fail
    rules:
      - {apiGroups: [callward.dev], apiVersions: [v1alpha1], operations: [CREATE, UPDATE], resources: [toolapprovals, toolapprovals/status]}
    matchConditions:
      - name: not-the-operator
        expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:callward'

  # The guards refuse a protected pod's service account, whatever its RBAC says. They see only the
  # requests that could loosen a policy.
  - name: guard.callward.dev
    {{- include "callward.webhook" (list . "guard") | nindent 4 }}
    failurePolicy: Fail
    namespaceSelector:
      {{- include "callward.enrolled" . | nindent 6 }}
    rules:
      - {apiGroups: [callward.dev], apiVersions: ["*"], operations: [CREATE, UPDATE, DELETE], resources: ["*/*"]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods, pods/status]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CONNECT], resources: [pods/exec, pods/attach]}
      - {apiGroups: [apps], apiVersions: [v1], operations: [UPDATE], resources: [deployments, replicasets, statefulsets, daemonsets]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [UPDATE], resources: [cronjobs]}
    matchConditions:
      - {{- include "callward.couldBeAgent" . | nindent 8 }}
      - name: could-loosen
        expression: >-
          request.resource.group == 'callward.dev' ? true :
          request.operation == 'CONNECT' ? object.?container.orValue('') in ['callward-sidecar', 'callward-setup'] :
          request.resource.group == 'batch' ? object.spec.jobTemplate.spec.template.?metadata.?labels != oldObject.spec.jobTemplate.spec.template.?metadata.?labels :
          request.resource.group == 'apps' ? object.spec.template.metadata.?labels != oldObject.spec.template.metadata.?labels :
          object.spec.?initContainers.orValue([]).exists(c, c.name == 'callward-sidecar') && (
            object.metadata.?labels != oldObject.metadata.?labels ||
            object.spec.containers.map(c, c.image) != oldObject.spec.containers.map(c, c.image) ||
            object.spec.initContainers.map(c, c.image) != oldObject.spec.initContainers.map(c, c.image))
  # An object selector also matches the old object, so this sees the label being removed.
  - name: guard-namespaces.callward.dev
    {{- include "callward.webhook" (list . "guard") | nindent 4 }}
    failurePolicy: Fail
    objectSelector:
      {{- include "callward.enrolled" . | nindent 6 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [namespaces, namespaces/status, namespaces/finalize]}
    matchConditions:
      - {{- include "callward.couldBeAgent" . | nindent 8 }}
      - name: changes-labels
        expression: object.metadata.labels != oldObject.metadata.labels
{{- end }}
