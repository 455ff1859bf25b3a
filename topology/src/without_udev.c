/* hwloc asks udev only for the models of disks, which numapod does not list, and libudev has no static archive.
 * These take its place. hwloc goes on without udev when udev_new fails, and then calls none of the others. */

#include <stddef.h>

void *udev_new(void) { return NULL; }
void *udev_unref(void *udev) { (void)udev; return NULL; }
void *udev_device_unref(void *device) { (void)device; return NULL; }

void *udev_device_new_from_subsystem_sysname(void *udev, const char *subsystem, const char *name) {
  (void)udev, (void)subsystem, (void)name;
  return NULL;
}

const char *udev_device_get_property_value(void *device, const char *key) {
  (void)device, (void)key;
  return NULL;
}
