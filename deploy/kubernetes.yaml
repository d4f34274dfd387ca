# The gate as a sidecar: the Service sends requests to it, and it passes them to the app on loopback.
# Set the two images, and your ingress's network in trusted_proxies. See docs/deploying.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: app-policies
data:
  policies.json: |
    {
      "trusted_proxies": ["10.0.0.0/8"],
      "policies": [
        {"name": "login", "path": "/login", "methods": "POST", "limit": 5, "window": "15m"},
        {"name": "site", "limit": 600, "window": "1m"}
      ]
    }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  replicas: 1
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: app}
  template:
    metadata:
      labels: {app: app}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
    spec:
      terminationGracePeriodSeconds: 45
      containers:
        - name: gate
          image: registry.example.com/limitgate:latest
          args: [/etc/limitgate/policies.json]
          env:
            - {name: LIMITGATE_UPSTREAM, value: "http://127.0.0.1:8000"}
            - {name: LIMITGATE_WATCH, value: "true"}
            - {name: LIMITGATE_WORKERS, value: "1"}
            - {name: LIMITGATE_DRAIN_DELAY, value: 5s}
            - {name: LIMITGATE_DRAIN_TIMEOUT, value: 20s}
            # A pod that lacked this Redis URL would count alone, so it does not start.
            - name: LIMITGATE_STORE
              valueFrom:
                secretKeyRef: {name: app-redis, key: url}
          ports:
            - {name: http, containerPort: 8080}
            - {name: monitor, containerPort: 9090}
          startupProbe:
            httpGet: {path: /ready, port: monitor}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /ready, port: monitor}
            periodSeconds: 2
            failureThreshold: 2
          # The gate replaces a stuck worker after 30 s, so this waits longer than that.
          livenessProbe:
            httpGet: {path: /health, port: monitor}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            # The whole directory: a subPath mount never sees an update.
            - {name: policies, mountPath: /etc/limitgate, readOnly: true}
            - {name: counters, mountPath: /dev/shm}
        - name: app
          image: registry.example.com/app:latest
          # The pod is ready only when the app is, which the gate's probes do not tell. This probe
          # comes to the pod's address, so keep other pods from that port with a NetworkPolicy.
          readinessProbe:
            tcpSocket: {port: 8000}
            periodSeconds: 2
          # Both containers are told to stop at once. The app must outlast the gate's delay and drain.
          lifecycle:
            preStop:
              sleep: {seconds: 26}
      volumes:
        - name: policies
          configMap: {name: app-policies}
        - name: counters
          emptyDir: {medium: Memory, sizeLimit: 128Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: app
spec:
  selector: {app: app}
  ports:
    - {name: http, port: 80, targetPort: http}
