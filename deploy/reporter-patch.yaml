# Adds the reporter's container. It needs reporter.yaml, and your image. See docs/install.md.
spec:
  template:
    metadata:
      annotations:
        kubectl.kubernetes.io/default-container: nri-cpupin
    spec:
      serviceAccountName: nri-cpupin-reporter
      containers:
        # A patch orders the containers as it names them, and other commands count on this one being first.
        - name: nri-cpupin
          env:
            - {name: NRI_CPUPIN_STATUS_SOCKET, value: /run/nri-cpupin/status.sock}
          volumeMounts:
            - {name: reporter-status, mountPath: /run/nri-cpupin}
        - name: reporter
          image: nri-cpupin:dev
          imagePullPolicy: IfNotPresent
          command: [/bin/nri-cpupin-reporter]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # Not a usual one such as 65532: in the host's PID namespace, a user can look into all its own processes.
            runAsUser: 59842
            runAsGroup: 59842
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: reporter-status, mountPath: /run/nri-cpupin, readOnly: true}
            - {name: reporter-token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
      volumes:
        - name: reporter-status
          emptyDir: {medium: Memory}
        # What automountServiceAccountToken would mount, but for one container.
        - name: reporter-token
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap:
                  name: kube-root-ca.crt
                  items:
                    - {key: ca.crt, path: ca.crt}
