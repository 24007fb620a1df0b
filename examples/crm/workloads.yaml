# The CRM, and a sales agent for the tenant acme. They need the Secret crm-token, and this folder as the
# ConfigMap crm: see docs/crm.md.
apiVersion: v1
kind: Service
metadata:
  name: crm
spec:
  selector: {app: crm}
  ports: [{port: 8080}]
---
apiVersion: v1
kind: Pod
metadata:
  name: crm
  labels: {app: crm}
spec:
  terminationGracePeriodSeconds: 1
  volumes: [{name: code, configMap: {name: crm}}]
  containers:
    - name: crm
      image: python:3.13-slim
      workingDir: /
      command: [python, -m, crm.server, 0.0.0.0, "8080"]
      env:
        - name: CRM_TOKEN
          valueFrom: {secretKeyRef: {name: crm-token, key: token}}
      volumeMounts: [{name: code, mountPath: /crm}]
      startupProbe: {tcpSocket: {port: 8080}, periodSeconds: 1, failureThreshold: 60}
---
apiVersion: v1
kind: Pod
metadata:
  name: sales-agent
  labels: {app: sales-agent, tenant: acme, callward.dev/inject: "true"}
spec:
  terminationGracePeriodSeconds: 1
  volumes: [{name: code, configMap: {name: crm}}]
  containers:
    - name: agent
      image: python:3.13-slim
      command: [sleep, infinity]
      env: [{name: CRM_URL, value: "http://crm:8080"}]
      volumeMounts: [{name: code, mountPath: /crm}]
