package rpc

import (
	"time"
)

func (s *Server) SetMaxConnections(count int) { s.maxConns = count }
func (s *Server) SetPatience(d time.Duration) { s.workers.Patience = d }
func (s *Server) SetGreeting(d time.Duration) { s.greeting = d }
