{{- $limits := list }}
{{- range $name, $value := .Values.sidecar.limits }}
{{- $limits = append $limits (printf "%s=%d" $name (int64 $value)) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "callward.namespacedMetadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "callward.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "callward.selector" . | fromYaml) .Values.podLabels | toJson }}
      annotations: {{ include "callward.podAnnotations" . }}
    spec:
      serviceAccountName: callward
      securityContext: {{ toJson .Values.podSecurityContext }}
      {{- include "callward.podPlacement" . | nindent 6 }}
      {{- range $field, $value := pick .Values "affinity" "topologySpreadConstraints" }}
      {{- if $value }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      {{- if not .Values.affinity }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "callward.selector" . | nindent 20 }}
      {{- end }}
      containers:
        - name: operator
          image: {{ include "callward.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/usr/local/bin/callward-operator]
          args:
            - --name=callward
            - --token-file=/var/run/callward/token/token
            - {{ print "--cluster-domain=" .Values.clusterDomain | quote }}
            - {{ print "--sidecar-image=" (include "callward.image" .) | quote }}
            - --sidecar-pull-policy={{ .Values.image.pullPolicy }}
            - --sidecar-uid={{ int64 .Values.sidecar.uid }}
            - {{ print "--sidecar-resources=" (toJson (.Values.sidecar.resources | default dict)) | quote }}
            - --limits={{ join "," $limits }}
            - --renew-every={{ .Values.certificates.renewEvery }}
            - --overlap={{ .Values.certificates.overlap }}
            {{- range .Values.image.pullSecrets }}
            - {{ print "--sidecar-pull-secret=" . | quote }}
            {{- end }}
            {{- range $name, $environment := .Values.environments }}
            - {{ printf "--environment=%s=%s" $name $environment | quote }}
            {{- end }}
            {{- if .Values.certificates.certManager.issuerRef }}
            - --cert-manager
            {{- end }}
            - --keep-approvals={{ .Values.approvals.keepFor }}
            {{- if .Values.approvals.notificationSecret }}
            - --notifications-dir=/var/run/callward/notifications
            {{- end }}
            {{- if .Values.store.enabled }}
            - --store-address=callward-store.{{ .Release.Namespace }}.svc:443
            - --spool-bytes={{ int64 .Values.store.spoolBytes }}
            {{- end }}
            {{- if .Values.emergencyBypass }}
            - --bypass
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          {{- include "callward.portsAndProbes" . | nindent 10 }}
          resources: {{ toJson .Values.resources }}
          securityContext: {{ toJson .Values.securityContext }}
          volumeMounts:
            - {name: token, mountPath: /var/run/callward/token, readOnly: true}
            {{- if .Values.approvals.notificationSecret }}
            - {name: notifications, mountPath: /var/run/callward/notifications, readOnly: true}
            {{- end }}
      volumes:
        {{- with .Values.approvals.notificationSecret }}
        - {name: notifications, secret: {secretName: {{ quote . }}}}
        {{- end }}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {audience: callward.dev, path: token}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "callward.namespacedMetadata" . | nindent 2 }}
spec:
  selector:
    {{- include "callward.selector" . | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "callward.namespacedMetadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "callward.selector" . | nindent 6 }}
{{- end }}
