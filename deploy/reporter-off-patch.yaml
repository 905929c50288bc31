# Takes away what reporter-patch.yaml has added. See docs/install.md.
spec:
  template:
    metadata:
      annotations:
        kubectl.kubernetes.io/default-container: null
    spec:
      serviceAccountName: null
      # The API server keeps this old spelling too, and would restore the name from it.
      serviceAccount: null
      containers:
        - name: nri-cpupin
          env:
            - {name: NRI_CPUPIN_STATUS_SOCKET, $patch: delete}
          volumeMounts:
            - {mountPath: /run/nri-cpupin, $patch: delete}
        - {name: reporter, $patch: delete}
      volumes:
        - {name: reporter-status, $patch: delete}
        - {name: reporter-token, $patch: delete}
