# An edit to the SQL gives its ConfigMap a new name, which restarts the job on its old state.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [kubernetes.yaml]
configMapGenerator:
  - name: risk-sql
    files: [risk.sql]
images:
  # Add newName: the image that you pushed.
  - name: samestream
    newTag: latest
