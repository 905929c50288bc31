package cluster

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
)

// The tests poll the API server directly: a kubectl for each look would take CPU time from the node.
var (
	apiServer string
	apiClient *http.Client
)

var errNotFound = errors.New("not found")

// object is a JSON object.
type object = map[string]any

func connectToAPI() error {
	server, err := os.ReadFile(filepath.Join(stateDir, "server"))
	if err != nil {
		return err
	}
	certificate, err := tls.LoadX509KeyPair(filepath.Join(stateDir, "cert.pem"), filepath.Join(stateDir, "key.pem"))
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AddCert(certificate.Leaf)
	apiServer = strings.TrimSpace(string(server))
	apiClient = &http.Client{Timeout: patience, Transport: &http.Transport{
		TLSClientConfig: &tls.Config{Certificates: []tls.Certificate{certificate}, RootCAs: roots},
	}}
	return nil
}

// request sends body, if any, as JSON. A patch is a strategic merge.
func request(method, path string, body object) ([]byte, error) {
	var encoded bytes.Buffer
	if body != nil {
		if err := json.NewEncoder(&encoded).Encode(body); err != nil {
			return nil, err
		}
	}
	req, err := http.NewRequest(method, apiServer+path, &encoded)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		req.Header.Set("Content-Type", "application/strategic-merge-patch+json")
	}
	response, err := apiClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	switch {
	case response.StatusCode == http.StatusNotFound:
		return nil, fmt.Errorf("%s: %w", path, errNotFound)
	case response.StatusCode >= http.StatusMultipleChoices:
		return nil, fmt.Errorf("%s %s: %s", method, path, reply)
	}
	return reply, err
}

func send(method, path string, body object) error {
	_, err := request(method, path, body)
	return err
}

func get[T any](path string) (value T, err error) {
	reply, err := request(http.MethodGet, path, nil)
	if err == nil {
		err = json.Unmarshal(reply, &value)
	}
	return value, err
}

type podList struct{ Items []podInfo }

type podInfo struct {
	Metadata struct {
		Namespace, Name, UID, DeletionTimestamp string
		Annotations                             map[string]string
		Generation                              int
	}
	Spec struct {
		Containers []struct {
			Name      string
			Resources resources
		}
		Tolerations []object
	}
	Status struct {
		ObservedGeneration                       int
		Conditions                               []struct{ Type, Reason, Message string }
		Phase, PodIP, QOSClass                   string
		ContainerStatuses, InitContainerStatuses []containerStatus
	}
}

type containerStatus struct {
	Name, ContainerID string
	Ready             bool
	RestartCount      int
	State             struct{ Waiting struct{ Message string } }
	Resources         resources
}

type resources struct{ Requests, Limits map[string]string }

// container returns the status of the container of that name, which is empty until the kubelet reports.
func (p podInfo) container(name string) containerStatus {
	for _, c := range p.Status.ContainerStatuses {
		if c.Name == name {
			return c
		}
	}
	return containerStatus{}
}

// resizeState is empty unless a resize is pending or in progress.
func (p podInfo) resizeState() string {
	var state string
	for _, c := range p.Status.Conditions {
		if strings.HasPrefix(c.Type, "PodResize") {
			state += fmt.Sprint(c)
		}
	}
	return state
}

// first returns the status of the pod's first container, which is empty until the kubelet reports.
func (p podInfo) first() containerStatus {
	if len(p.Status.ContainerStatuses) == 0 {
		return containerStatus{}
	}
	return p.Status.ContainerStatuses[0]
}
