# Seawall as a native sidecar (Kubernetes 1.29 or later): it is warm before the application
# starts, and stops after it. Put in your own two images, set up a feed as docs/dba.md says, and:
#
#   kubectl create secret generic shop-database --from-file=url=FILE_WITH_THE_READERS_URL
#   kubectl apply -f config/kubernetes.yaml
#   kubectl port-forward deployment/shop 7481    # the console
apiVersion: v1
kind: ConfigMap
metadata:
  name: shop-seawall
data:
  seawall.toml: |
    # Reads and the admin API stay on the pod's loopback, so they need no token.
    probe_listen = "0.0.0.0:7482"
    data_dir = "/var/lib/seawall"

    [database]
    url_file = "/run/secrets/database/url"
    max_queries_per_second = 500   # for each pod; [shared] makes one budget for all

    [cache]
    max_memory = "256MiB"

    [tables.goods]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 2
  selector:
    matchLabels: { app: shop }
  template:
    metadata:
      labels: { app: shop }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "7482"
    spec:
      # The sidecar drains and writes its snapshot in what the application leaves of this.
      terminationGracePeriodSeconds: 60
      securityContext:
        fsGroup: 65532
      initContainers:
        - name: seawall
          image: registry.example.com/seawall:0.1.0
          restartPolicy: Always
          args: [serve, --config, /etc/seawall/seawall.toml, --log-format, json]
          ports:
            - { name: probes, containerPort: 7482 }
          # Outlasts warm.deadline, after which the sidecar is ready even with the database down.
          startupProbe:
            httpGet: { path: /readyz, port: probes }
            periodSeconds: 1
            failureThreshold: 90
          readinessProbe:
            httpGet: { path: /readyz, port: probes }
          livenessProbe:
            httpGet: { path: /healthz, port: probes }
            timeoutSeconds: 5
          resources:
            # max_memory + 192 MiB, as docs/operations.md explains.
            requests: { cpu: 100m, memory: 448Mi }
            limits: { memory: 448Mi }
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: settings, mountPath: /etc/seawall, readOnly: true }
            - { name: database, mountPath: /run/secrets/database, readOnly: true }
            - { name: data, mountPath: /var/lib/seawall }
      containers:
        - name: shop
          image: registry.example.com/shop:1.0.0
          env:
            - { name: CACHE_URL, value: "http://127.0.0.1:7480" }
      volumes:
        - name: settings
          configMap: { name: shop-seawall }
        - name: database
          secret: { secretName: shop-database, defaultMode: 0440 }
        # Outlives a restart of the container, but not the pod. A new snapshot is written beside the old.
        - name: data
          emptyDir: { sizeLimit: 1Gi }
