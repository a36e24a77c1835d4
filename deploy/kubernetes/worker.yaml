apiVersion: apps/v1
kind: Deployment
metadata:
  name: graphtide
spec:
  progressDeadlineSeconds: 1800
  selector:
    matchLabels: { app: graphtide }
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  template:
    metadata:
      labels: { app: graphtide }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "6066" }
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60 # for the last snapshot
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: graphtide
          args: [worker, --config, /etc/graphtide/graphtide.toml]
          envFrom:
            - secretRef: { name: graphtide }
          ports:
            - { name: web, containerPort: 6066 }
          startupProbe: # half an hour to compile its kernels and restore its shards
            httpGet: { path: /readyz, port: web }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 360
          livenessProbe:
            httpGet: { path: /healthz, port: web }
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: { path: /readyz, port: web }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: { cpu: "1", memory: 8Gi }
            limits: { memory: 32Gi } # the last worker standing, with every shard at its caps and the trainer
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/graphtide, readOnly: true }
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: config, configMap: { name: graphtide } }
        - { name: data, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: graphtide
spec:
  selector: { app: graphtide }
  sessionAffinity: ClientIP # a dashboard shows one worker
  ports:
    - { name: web, port: 6066, targetPort: web }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: graphtide
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: graphtide }
