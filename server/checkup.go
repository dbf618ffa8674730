package server

import (
	"context"
	"os"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/doctor"
)

func (s *apiServer) checkup(ctx context.Context) (api.Checkup, error) {
	port := func(protocol string, l *listener) doctor.Port {
		return doctor.Port{Protocol: protocol, Host: s.host(l), Number: l.port()}
	}
	appliance := doctor.Appliance{
		Storage: s.storage.Reader(), Info: s.info(), Root: os.Geteuid() == 0, Now: time.Now(),
		Services: s.serviceErrors(), DataDirErr: s.dataDir.check(), Schedules: s.schedules.All(),
		Replications:      s.replication.All(),
		DataDirFilesystem: s.dataDirFilesystem,
		Ports:             []doctor.Port{port("iscsi", s.iscsiPort), port("nfs", s.nfsPort), port("smb", s.smbPort)},
	}
	if certificate := s.certificate.Load(); certificate != nil {
		appliance.Certificate = certificate.Leaf
	}
	checkup, err := appliance.Check(ctx)
	checkup.Findings = append(checkup.Findings, doctor.CheckBackups(ctx, s.backups)...)
	checkup.Findings = append(checkup.Findings, doctor.CheckReceivers(s.receivers.All())...)
	return checkup, err
}
