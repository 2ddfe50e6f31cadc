package ipoib

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/goipoib/goipoib/verbs"
	"github.com/goipoib/goipoib/verbs/ibv"
	"github.com/goipoib/goipoib/verbs/soft"
)

var providers = map[string]func(verbs.Options) (verbs.Device, error){providerIBV: ibv.Open, providerSoft: soft.Open}

// ChooseProvider returns the provider that "auto" takes for a device, and why.
func ChooseProvider(device string) (provider, why string, err error) {
	port, err := ibv.Find(device)
	if err == nil {
		return providerIBV, fmt.Sprintf("RDMA device %s:%d serves it", port.Device, port.Number), nil
	}
	unavailable := errors.Is(err, ibv.ErrUnavailable)
	if !unavailable && !errors.Is(err, ibv.ErrNoDevice) {
		return "", "", err
	}
	links, _ := net.Interfaces() // without the list, the name is reported as unknown
	var names []string
	for _, link := range links {
		names = append(names, link.Name)
	}
	switch known := slices.Contains(names, device); {
	case known && unavailable:
		return providerSoft, ibv.ErrUnavailable.Error(), nil
	case known:
		return providerSoft, "no RDMA device serves it", nil
	}
	return "", "", fmt.Errorf("no network interface is named %q (this host has %s), and %w", device, strings.Join(names, ", "), err)
}
