package server

import (
	"context"
	"os"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/doctor"
)

func (f *front) checkup(ctx context.Context) (api.Checkup, error) {
	port := func(protocol string, l *listener) doctor.Port {
		return doctor.Port{Protocol: protocol, Host: f.host(l), Number: l.port()}
	}
	appliance := doctor.Appliance{
		Storage: f.volumes, Info: f.info(), Root: os.Geteuid() == 0, Now: time.Now(),
		Services: f.serviceErrors(), DataDir: f.dataDir.check(),
		Ports: []doctor.Port{port("iscsi", f.iscsiPort), port("nfs", f.nfsPort), port("smb", f.smbPort)},
	}
	if certificate := f.certificate.Load(); certificate != nil {
		appliance.Certificate = certificate.Leaf
	}
	return appliance.Check(ctx)
}
