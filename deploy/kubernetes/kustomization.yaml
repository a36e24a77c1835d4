# Bring your own Kafka, PostgreSQL and the secret `graphtide`. See docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [worker.yaml, scaling.yaml]
images:
  - { name: graphtide, newTag: 0.2.0 }
configMapGenerator:
  - name: graphtide
    files: [graphtide.toml]
