package rpc

import (
	"time"
)

func (s *Server) SetMaxConnections(count int)         { s.maxConns = count }
func (s *Server) SetStallTimeout(d time.Duration)     { s.workers.StallTimeout = d }
func (s *Server) SetFirstCallTimeout(d time.Duration) { s.firstCallTimeout = d }
