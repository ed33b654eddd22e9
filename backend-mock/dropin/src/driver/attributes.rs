//! What a device says of itself.

use twinhal_machine::DeviceProperties;

pub(crate) const MAX_THREADS: u32 = 1024;
pub(crate) const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub(crate) const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
pub(crate) const SHARED_BYTES_WITHOUT_OPT_IN: u32 = 48 << 10;
/// The priority of the most urgent streams. That of the least urgent is 0.
pub(crate) const GREATEST_PRIORITY: i32 = -5;
/// The release of CUDA whose headers the interfaces follow.
pub(crate) const VERSION: i32 = 13_000;

/// An H100's values, from attribute 1 on, with 0 for the features that are not simulated.
#[rustfmt::skip]
const H100: [i32; 147] = [
    0, 0, 0, 0, 0, 0, 0, 0, 65536, 32,
    2147483647, 65536, 1980000, 512, 1, 0, 0, 0, 1, 0,
    131072, 131072, 65536, 16384, 16384, 16384, 32768, 32768, 2048, 512,
    1, 1, 0, 0, 0, 2619000, 5120, 52428800, 0, 3,
    1, 32768, 2048, 1, 32768, 32768, 8192, 8192, 32768, 0,
    32, 32768, 32768, 2046, 32768, 131072, 65536, 16384, 16384, 16384,
    32768, 2048, 32768, 32768, 2048, 32768, 32768, 2046, 268435456, 131072,
    65000, 2097120, 32768, 32768, 0, 0, 32768, 1, 1, 1,
    0, 65536, 1, 0, 0, 0, 2, 0, 1, 1,
    0, 0, 0, 0, 1, 0, 0, 0, 1, 0,
    0, 1, 0, 0, 0, 0, 0, 32768000, 134217728, 0,
    0, 0, 1, 0, 1, 1, 1, 0, 0, 0,
    0, 1, 1, 0, 0, 1, 0, 0, 0, 0,
    -1, 0, 0, 0, 0, 0, 0, 0, 0, 0,
    1, 1, 0, 1, 1, 0, 0,
];

pub(crate) fn shared_bytes_by_opt_in(device: &DeviceProperties) -> u32 {
    device.shared_bytes_per_multiprocessor - device.reserved_shared_bytes_per_block()
}

/// The value of the `CUdevice_attribute` with this number, if there is one.
pub(crate) fn value(device: &DeviceProperties, ordinal: usize, number: u32) -> Option<i32> {
    let value = match number as usize {
        1 => MAX_THREADS,
        axis @ 2..=4 => MAX_BLOCK[axis - 2],
        axis @ 5..=7 => MAX_GRID[axis - 5],
        8 => SHARED_BYTES_WITHOUT_OPT_IN,
        16 => device.multiprocessors,
        120 | 127 => device.has_clusters().into(),
        33 => pci_bus(ordinal),
        39 => device.threads_per_multiprocessor,
        75 => device.architecture / 10,
        76 => device.architecture % 10,
        81 => device.shared_bytes_per_multiprocessor,
        97 => shared_bytes_by_opt_in(device),
        106 => device.blocks_per_multiprocessor,
        111 => device.reserved_shared_bytes_per_block(),
        other => return H100.get(other.checked_sub(1)?).copied(),
    };
    Some(value as i32)
}

pub(crate) fn pci_bus(ordinal: usize) -> u32 {
    ordinal as u32 + 1
}

pub(crate) fn uuid(ordinal: usize) -> [u8; 16] {
    let mut uuid = *b"twinhal\0\0\0\0\0\0\0\0\0";
    uuid[8..].copy_from_slice(&(ordinal as u64).to_be_bytes());
    uuid
}
