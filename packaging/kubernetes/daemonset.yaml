# One agent on each node sends the node's container logs to a collector's avro source.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: tailrace
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: tailrace
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tailrace
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "41414"
        prometheus.io/path: /metrics/prometheus
    spec:
      automountServiceAccountToken: false
      # A Service called tailrace would otherwise set TAILRACE_PORT.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 120
      tolerations:
        - operator: Exists
      containers:
        - name: tailrace
          # Build the Dockerfile, push the image where your nodes can pull it, and name it here.
          image: tailrace:0.1.0
          env:
            - { name: TAILRACE_FILES, value: "/var/log/containers/.*[.]log" }
            - { name: TAILRACE_SINK, value: avro }
            - { name: TAILRACE_TO, value: tailrace-collector }
            - { name: TAILRACE_LOG_FORMAT, value: json }
          ports:
            - { name: monitoring, containerPort: 41414 }
          startupProbe:
            httpGet: { path: /health, port: monitoring }
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /health, port: monitoring }
          readinessProbe:
            httpGet: { path: /ready, port: monitoring }
          resources:
            requests: { cpu: 50m, memory: 64Mi }
            limits: { memory: 256Mi }
          securityContext:
            # Only root may read container logs.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: logs, mountPath: /var/log, readOnly: true }
            - { name: state, mountPath: /var/lib/tailrace }
      volumes:
        - name: logs
          hostPath: { path: /var/log }
        # The channel must outlive the pod, or its events are lost and the logs are read again.
        - name: state
          hostPath: { path: /var/lib/tailrace, type: DirectoryOrCreate }
