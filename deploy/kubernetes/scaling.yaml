apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: graphtide
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: graphtide }
  minReplicas: 2
  maxReplicas: 8 # the number of shards: further workers would idle
  metrics: # both through prometheus-adapter; the one that asks for more workers wins
    # Lag is near zero whenever the workers keep up, so only their load can say whether fewer would.
    - type: Pods
      pods:
        metric: { name: graphtide_worker_cores } # without the trainer, which takes whatever is spare
        target: { type: AverageValue, averageValue: 700m }
    - type: External
      external:
        metric: { name: graphtide_input_lag_records }
        target: { type: AverageValue, averageValue: "50000" }
  behavior: # each change moves shards, so make few
    scaleUp:
      stabilizationWindowSeconds: 120
      policies: [{ type: Pods, value: 2, periodSeconds: 300 }]
    scaleDown:
      stabilizationWindowSeconds: 900
      policies: [{ type: Pods, value: 1, periodSeconds: 600 }]
