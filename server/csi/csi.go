// Package csi serves Stowage's CSI driver on a Unix socket. It reaches appliances through api/client alone.
//
// This package owns the gRPC server: it serializes the calls on each volume, and translates errors into the status
// codes of the CSI specification. Packages controller and node implement the services.
package csi

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/csi/controller"
	"stowage.dev/stowage/server/csi/fleet"
	"stowage.dev/stowage/server/csi/host"
	"stowage.dev/stowage/server/csi/node"
)

const (
	// drainTimeout is how long calls may take to finish at shutdown. Every call is safe to interrupt and repeat.
	drainTimeout    = 10 * time.Second
	maxRequestBytes = 4 << 20
	maxCalls        = 1024 // On one connection.
	maxSocketPath   = 107
)

// Mode says which services are served.
type Mode string

// The modes.
const (
	ModeController Mode = "controller"
	ModeNode       Mode = "node"
	ModeAll        Mode = "all"
)

// Options configures a driver.
type Options struct {
	Mode     Mode
	Fleet    fleet.Config
	NodeName string // The node's name in Kubernetes. The default is the hostname.
	InPod    bool   // See [host.Machine].
	// RegisterOnDemand delays the node's registration until a kubelet calls, because an appliance that serves the
	// endpoint may not be a Kubernetes node.
	RegisterOnDemand bool
	Version          string
	Log              *slog.Logger
}

// Driver is a CSI plugin.
type Driver struct {
	options Options
	server  *grpc.Server
	fleets  []*fleet.Fleet
	node    *node.Service // Nil in a controller.
}

// New validates options and returns a driver. It contacts no appliance, so the driver can start during an outage.
func New(options Options) (*Driver, error) {
	options.Mode = Mode(strings.ToLower(string(options.Mode)))
	if options.Mode != ModeController && options.Mode != ModeNode && options.Mode != ModeAll {
		return nil, fmt.Errorf("mode %q is unknown; give controller, node or all", options.Mode)
	}
	calls := &interceptor{log: options.Log, locks: newKeyLocks()}
	d := &Driver{options: options, server: grpc.NewServer(
		grpc.UnaryInterceptor(calls.intercept), grpc.MaxRecvMsgSize(maxRequestBytes),
		grpc.MaxConcurrentStreams(maxCalls),
	)}
	spec.RegisterIdentityServer(d.server, &identity{version: options.Version})
	if options.Mode != ModeNode {
		appliances, err := fleet.New(options.Fleet, api.RoleProvisioner)
		if err != nil {
			return nil, err
		}
		d.fleets = append(d.fleets, appliances)
		spec.RegisterControllerServer(d.server, controller.New(appliances))
		spec.RegisterGroupControllerServer(d.server, controller.NewGroups(appliances))
	}
	if options.Mode != ModeController {
		appliances, err := fleet.New(options.Fleet, api.RoleNode)
		if err != nil {
			return nil, err
		}
		d.fleets = append(d.fleets, appliances)
		name := options.NodeName
		if name == "" {
			if name, err = os.Hostname(); err != nil {
				return nil, err
			}
		}
		name = strings.ToLower(strings.TrimSpace(name))
		d.node = node.New(name, host.Machine{InPod: options.InPod}, appliances, options.Log)
		spec.RegisterNodeServer(d.server, d.node)
	}
	return d, nil
}

// Serve answers calls until ctx ends. Mounts and iSCSI sessions stay in place afterwards.
func (d *Driver) Serve(ctx context.Context, listener net.Listener) error {
	ctx, cancel := context.WithCancel(ctx)
	var group sync.WaitGroup
	if d.node != nil {
		group.Go(func() { d.node.MaintainISCSI(ctx) })
		group.Go(func() {
			if !d.options.RegisterOnDemand {
				d.node.Register(ctx)
			}
			d.node.StayRegistered(ctx)
		})
	}
	served := make(chan error, 1)
	go func() { served <- d.server.Serve(listener) }()
	var err error
	select {
	case err = <-served:
	case <-ctx.Done():
	}
	cancel()
	d.stop()
	group.Wait()
	for _, appliances := range d.fleets {
		appliances.Close()
	}
	return err
}

// stop shuts the gRPC server down. Unlike GracefulStop alone, it gives up on a call that hangs on a disk.
func (d *Driver) stop() {
	drained := make(chan struct{})
	go func() {
		d.server.GracefulStop()
		close(drained)
	}()
	select {
	case <-drained:
	case <-time.After(drainTimeout):
	}
}

func socketPath(endpoint string) (string, error) {
	path := strings.TrimPrefix(strings.TrimPrefix(strings.TrimSpace(endpoint), "unix:"), "//")
	switch {
	case !filepath.IsAbs(path):
		return "", fmt.Errorf(
			"CSI endpoint %q is not a Unix socket's absolute path; write it like unix:///csi/csi.sock", endpoint)
	case len(path) > maxSocketPath:
		return "", fmt.Errorf("CSI endpoint %q is longer than the %d bytes that a socket's path can have",
			endpoint, maxSocketPath)
	}
	return path, nil
}

// Listen opens an endpoint such as unix:///csi/csi.sock. It replaces a socket that an exited plugin left behind.
func Listen(endpoint string) (net.Listener, error) {
	path, err := socketPath(endpoint)
	if err != nil {
		return nil, err
	}
	switch info, err := os.Lstat(path); {
	case errors.Is(err, fs.ErrNotExist):
		if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
			return nil, err
		}
	case err != nil:
		return nil, err
	case info.Mode().Type() != fs.ModeSocket:
		return nil, fmt.Errorf("%s exists and is not a socket; give another CSI endpoint", path)
	default:
		if conn, err := net.Dial("unix", path); err == nil {
			conn.Close()
			return nil, fmt.Errorf("another program serves %s; stop it, or give another CSI endpoint", path)
		}
		if err := os.Remove(path); err != nil {
			return nil, err
		}
	}
	listener, err := net.Listen("unix", path)
	if err != nil {
		return nil, err
	}
	// Calls on the socket are not authenticated, so only the plugin's own user may connect.
	if err := os.Chmod(path, 0o600); err != nil {
		listener.Close()
		return nil, err
	}
	return listener, nil
}

// Probe reports whether a plugin answers at endpoint.
func Probe(ctx context.Context, endpoint string) error {
	path, err := socketPath(endpoint)
	if err != nil {
		return err
	}
	conn, err := grpc.NewClient("unix://"+path, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = spec.NewIdentityClient(conn).Probe(ctx, &spec.ProbeRequest{})
	return err
}
