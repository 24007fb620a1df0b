image:
  # One image holds the operator and the sidecar. Build it from the Dockerfile.
  repository: callward
  # The chart's appVersion by default.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets. They must exist in this namespace and in each agent's.
  pullSecrets: []

# The emergency switch. It removes the webhooks, so pods start without the operator and without a
# sidecar, and it puts every running sidecar in shadow mode.
emergencyBypass: false

# More values of the callward.dev/environment label, such as {uat: pre_prod}.
environments: {}

clusterDomain: cluster.local

sidecar:
  # The sidecar's user and group. No other container in a protected pod may use it.
  uid: 14100
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 64Mi}
  # Limits to change, such as {bodyBytes: 1048576}. Raise the memory limit with memoryBytes.
  limits: {}

approvals:
  # How long a spent or expired approval stays in the cluster.
  keepFor: 1h
  # A Secret in this namespace with slackUrl, or webhookUrl and signingKey, or all three.
  notificationSecret: ""

store:
  # The audit store. Without it, records go only to each sidecar's standard output.
  enabled: true
  keepFor: 720h
  # For SQLite. A call takes about 2 KB. The claim is kept on uninstall.
  volume: {size: 10Gi, storageClass: ""}
  # A Secret in this namespace whose url is postgres://USER:PASSWORD@HOST/DATABASE, to use instead.
  postgresSecret: ""
  # More than one needs Postgres.
  replicas: 1
  # Records that may wait in each pod while the store is away. They count towards the sidecar's memory.
  spoolBytes: 4194304
  # Where to post decisions as OpenTelemetry spans, such as http://collector.monitoring:4318/v1/traces.
  tracesUrl: ""
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 512Mi}
  # Added to podSecurityContext below, so that the store can write its volume.
  podSecurityContext: {fsGroup: 65532}

monitoring:
  # A ConfigMap that Grafana's dashboard loader finds by these labels.
  dashboard: {enabled: true, labels: {grafana_dashboard: "1"}}
  # These two need the Prometheus Operator. Give them the labels that your Prometheus selects by.
  podMonitor: {enabled: false, labels: {}}
  rules: {enabled: false, labels: {}}

certificates:
  # How often the operator makes a new certificate authority for itself.
  renewEvery: 2160h
  # How long a new authority is trusted before it is used.
  overlap: 168h
  certManager:
    # Set this to have cert-manager issue the certificate instead, such as
    # {kind: ClusterIssuer, name: internal-ca}. The issuer must fill in ca.crt.
    issuerRef: {}

# The rest is about the operator's own pods. The store's share all of it but replicas, resources,
# affinity and topologySpreadConstraints.
replicas: 2
resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 512Mi}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
# Replicas prefer different nodes unless this is set.
affinity: {}
topologySpreadConstraints: []
