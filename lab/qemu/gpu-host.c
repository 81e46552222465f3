// SPDX-License-Identifier: GPL-2.0
/* lab-host-bridge: a function with nothing but the IDs by which a GPU driver knows its host. */
#include "qemu/osdep.h"
#include "hw/pci/pci.h"
#include "hw/qdev-properties.h"
#include "qemu/module.h"

#define TYPE_LAB_HOST_BRIDGE "lab-host-bridge"
OBJECT_DECLARE_SIMPLE_TYPE(LabHostBridge, LAB_HOST_BRIDGE)

struct LabHostBridge {
	PCIDevice pci;
	uint16_t vendor;
	uint16_t device;
	uint8_t revision;
};

static void host_bridge_realize(PCIDevice *pci, Error **errp G_GNUC_UNUSED)
{
	LabHostBridge *bridge = LAB_HOST_BRIDGE(pci);

	pci_config_set_vendor_id(pci->config, bridge->vendor);
	pci_config_set_device_id(pci->config, bridge->device);
	pci_config_set_revision(pci->config, bridge->revision);
}

static Property host_bridge_properties[] = {
	DEFINE_PROP_UINT16("vendor", LabHostBridge, vendor, 0),
	DEFINE_PROP_UINT16("device", LabHostBridge, device, 0),
	DEFINE_PROP_UINT8("revision", LabHostBridge, revision, 0),
	DEFINE_PROP_END_OF_LIST(),
};

static void host_bridge_class_init(ObjectClass *class, void *data G_GNUC_UNUSED)
{
	PCI_DEVICE_CLASS(class)->realize = host_bridge_realize;
	PCI_DEVICE_CLASS(class)->class_id = PCI_CLASS_BRIDGE_HOST;
	DEVICE_CLASS(class)->desc = "The IDs of a server's host bridge";
	device_class_set_props(DEVICE_CLASS(class), host_bridge_properties);
}

static const TypeInfo host_bridge_type = {
	.name = TYPE_LAB_HOST_BRIDGE,
	.parent = TYPE_PCI_DEVICE,
	.instance_size = sizeof(LabHostBridge),
	.class_init = host_bridge_class_init,
	.interfaces = (InterfaceInfo[]){ { INTERFACE_CONVENTIONAL_PCI_DEVICE }, { NULL } },
};

static void host_bridge_register(void)
{
	type_register_static(&host_bridge_type);
}

type_init(host_bridge_register)
