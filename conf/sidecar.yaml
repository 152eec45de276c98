# keepwarm as a sidecar, for Kubernetes 1.29 or later. docs/containers.md says what has been tried.
# Replace both images. keepwarm publishes none, so build yours from the Containerfile.
# To capture an app that ignores http_proxy, remove each "#+" that starts a line.
apiVersion: v1
kind: ConfigMap
metadata:
  name: keepwarm
data:
  keepwarm.yaml: |
    listen: 127.0.0.1:3180   # the pod's containers share loopback
    admin: 0.0.0.0:3181      # for the kubelet and Prometheus; other hosts can only read
    shutdown_timeout: 10s
    upstreams:
      - match: api.example.com
        scheme: https        # only through http_proxy; a captured app must call https://
        max_per_route: 20    # for each pod
#+    capture: {users: all}    # all but 65532, so the app must run as another user
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  replicas: 2
  selector:
    matchLabels: {app: app}
  template:
    metadata:
      labels: {app: app}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "3181"
    spec:
      terminationGracePeriodSeconds: 45   # the app's own shutdown, plus shutdown_timeout
      # An init container that always restarts is started before the app, and stopped after it.
      initContainers:
        - name: keepwarm
          image: registry.example.com/keepwarm:0.3.0
          restartPolicy: Always
          command: [keepwarm, -c, /etc/keepwarm/keepwarm.yaml]
          ports:
            - {name: admin, containerPort: 3181}
          startupProbe:
            httpGet: {path: /healthz, port: 3181}
            periodSeconds: 1
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthz, port: 3181}
          resources:
            requests: {cpu: 50m, memory: 32Mi}
            limits: {memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: keepwarm, mountPath: /etc/keepwarm, readOnly: true}
#+        - name: capture
#+          image: registry.example.com/keepwarm:0.3.0
#+          restartPolicy: Always
#+          command: [keepwarm, capture, -c, /etc/keepwarm/keepwarm.yaml, --user, "65532"]
#+          resources:
#+            requests: {cpu: 10m, memory: 16Mi}
#+            limits: {memory: 64Mi}
#+          securityContext:
#+            runAsUser: 0   # Kubernetes gives an added capability only to root
#+            allowPrivilegeEscalation: false
#+            readOnlyRootFilesystem: true
#+            capabilities: {drop: [ALL], add: [NET_ADMIN]}
#+            seccompProfile: {type: RuntimeDefault}
#+          volumeMounts:
#+            - {name: keepwarm, mountPath: /etc/keepwarm, readOnly: true}
      containers:
        - name: app
          image: registry.example.com/app:1.0
          env:
            - {name: http_proxy, value: "http://127.0.0.1:3180"}
            - {name: no_proxy, value: "localhost,127.0.0.1,.svc,.cluster.local"}
      volumes:
        - name: keepwarm
          configMap: {name: keepwarm}
