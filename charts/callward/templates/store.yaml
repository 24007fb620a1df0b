{{- if .Values.store.enabled }}
{{- $store := .Values.store }}
{{- $selector := dict "app.kubernetes.io/name" "callward-store" }}
{{- if and (gt (int $store.replicas) 1) (not $store.postgresSecret) }}
{{- fail "store.replicas above 1 needs store.postgresSecret" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "callward.storeMetadata" . | nindent 2 }}
spec:
  replicas: {{ $store.replicas }}
  # SQLite has one writer. Records wait in the sidecars meanwhile.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ merge (dict) $selector .Values.podLabels | toJson }}
      annotations: {{ include "callward.podAnnotations" . }}
    spec:
      serviceAccountName: callward-store
      securityContext: {{ merge (dict) .Values.podSecurityContext $store.podSecurityContext | toJson }}
      {{- include "callward.podPlacement" . | nindent 6 }}
      containers:
        - name: store
          image: {{ include "callward.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/usr/local/bin/callward-operator, store]
          args:
            - --name=callward
            - --keep={{ $store.keepFor }}
            {{- with $store.tracesUrl }}
            - {{ print "--traces-url=" . | quote }}
            {{- end }}
            {{- if .Values.certificates.certManager.issuerRef }}
            - --cert-manager
            {{- end }}
          env:
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: CALLWARD_DATABASE
              {{- with $store.postgresSecret }}
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: url}}
              {{- else }}
              value: sqlite:///var/lib/callward/audit.db?mode=rwc
              {{- end }}
          {{- include "callward.portsAndProbes" . | nindent 10 }}
          resources: {{ toJson $store.resources }}
          securityContext: {{ toJson .Values.securityContext }}
      {{- if not $store.postgresSecret }}
          volumeMounts:
            - {name: records, mountPath: /var/lib/callward}
      volumes:
        - {name: records, persistentVolumeClaim: {claimName: callward-store}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "callward.storeMetadata" . | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: {{ quote $store.volume.size }}}}
  {{- with $store.volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "callward.storeMetadata" . | nindent 2 }}
spec:
  selector: {{ toJson $selector }}
  ports:
    - {name: https, port: 443, targetPort: https}
{{- end }}
