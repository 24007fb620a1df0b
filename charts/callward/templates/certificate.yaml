{{- with .Values.certificates.certManager.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "callward.namespacedMetadata" $ | nindent 2 }}
spec:
  secretName: callward-issued
  dnsNames: [callward.{{ $.Release.Namespace }}.svc]
  privateKey: {algorithm: ECDSA, encoding: PKCS8, rotationPolicy: Always}
  issuerRef: {{ toJson . }}
{{- else }}
# The operator fills this in. It is kept on uninstall, so that running sidecars can follow a reinstall.
apiVersion: v1
kind: Secret
metadata:
  {{- include "callward.namespacedMetadata" . | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
{{- end }}
