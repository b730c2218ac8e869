# Two replicas of a gate on PostgreSQL, behind an ingress of yours that ends TLS.
#
# Build an image that has `countersign` on its PATH, and make the secrets:
#   kubectl create secret generic countersign --from-file=database-url --from-file=master-key \
#     --from-file=monitor-token --from-file=oncall-token --from-file=bex-token
apiVersion: v1
kind: ConfigMap
metadata: { name: countersign }
data:
  countersign.toml: |
    [agent]
    name = "deploy-authority"
    description = "Rolls a service back once an engineer agrees"
    listen = "0.0.0.0:8440"
    public_url = "https://gate.example.com"

    [store]
    url = { file = "/secrets/database-url" }
    key = { file = "/secrets/master-key" }

    [identities.monitor]
    token = { file = "/secrets/monitor-token" }
    scopes = ["skill:deploy.rollback"]

    [identities.oncall]
    token = { file = "/secrets/oncall-token" }
    scopes = ["approve"]

    [mcp.bex]
    url = "https://bex.example.com/mcp"
    token = { file = "/secrets/bex-token" }

    [skills."deploy.rollback"]
    mcp = "bex"
    platform = "bex"
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: countersign }
spec:
  replicas: 2
  # An older release cannot write to a store that a newer one has migrated.
  strategy: { type: Recreate }
  selector:
    matchLabels: { app: countersign }
  template:
    metadata:
      labels: { app: countersign }
    spec:
      # Make this true to take the tokens of this cluster's service accounts.
      automountServiceAccountToken: false
      # The longest `timeout` of any backend or skill, and more than five seconds.
      terminationGracePeriodSeconds: 90
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: gate
          image: registry.example.com/countersign:0.1.0
          command: [countersign, serve, -c, /config/countersign.toml, --log-format, json]
          ports:
            - { name: http, containerPort: 8440 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            failureThreshold: 30
          livenessProbe:
            httpGet: { path: /healthz, port: http }
          readinessProbe:
            httpGet: { path: /readyz, port: http }
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /config, readOnly: true }
            - { name: secrets, mountPath: /secrets, readOnly: true }
      volumes:
        - name: config
          configMap: { name: countersign }
        - name: secrets
          secret: { secretName: countersign, defaultMode: 0440 }
---
apiVersion: v1
kind: Service
metadata: { name: countersign }
spec:
  selector: { app: countersign }
  ports:
    - { name: http, port: 8440, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: countersign }
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: countersign }
