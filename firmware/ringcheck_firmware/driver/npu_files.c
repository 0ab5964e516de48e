// Checks of the two kinds of file. Each field is copied once, and judged before it is used.
#include "npu_private.h"
#include "ringcheck_model_file.h"

// No span of a file is longer, so that the sum of a model's parts cannot wrap.
#define MAX_FILE_BYTES (1u << 30)
#define MAX_ELEMENT_BYTES 16
#define MAX_PAGES (RC_MAX_IMAGE_BYTES / RC_PAGE_BYTES)
_Static_assert(NPU_MAX_RANK == RC_MODEL_MAX_RANK, "a tensor holds an entry's shape");

// CRC-32 as in zlib. Null stands for zeros.
static uint32_t add_to_crc(uint32_t crc, const uint8_t *bytes, size_t length_bytes) {
#define CRC_BIT(value) ((value) >> 1 ^ ((value) & 1 ? 0xedb88320u : 0))
#define CRC_NIBBLE(value) CRC_BIT(CRC_BIT(CRC_BIT(CRC_BIT(value))))
#define CRC_ROW(n) CRC_NIBBLE(n), CRC_NIBBLE(n + 1), CRC_NIBBLE(n + 2), CRC_NIBBLE(n + 3)
    static const uint32_t table[16] = {CRC_ROW(0u), CRC_ROW(4u), CRC_ROW(8u), CRC_ROW(12u)};
    crc = ~crc;
    for (size_t index = 0; index < length_bytes; index++) {
        crc ^= bytes != NULL ? bytes[index] : 0;
        crc = crc >> 4 ^ table[crc & 15];
        crc = crc >> 4 ^ table[crc & 15];
    }
    return ~crc;
}

// The CRC takes the pages, which may lie in any order, and its own field as zeros.
static enum npu_result check_image_crc(const uint8_t *image, const struct rc_image_header *header) {
    uint32_t crc = 0;
    for (uint32_t at = 0; at < header->image_bytes;) {
        uint32_t next_gap = header->image_bytes;
        uint32_t gap_end = at;
        for (uint32_t index = 0; index <= header->page_count; index++) {
            struct rc_page_entry gap = {.image_offset = offsetof(struct rc_image_header, crc),
                                        .length_bytes = sizeof header->crc};
            if (index < header->page_count) {
                __builtin_memcpy(&gap, image + header->page_table_offset + index * sizeof gap,
                                 sizeof gap);
            }
            if (gap.length_bytes == 0 || gap.length_bytes > RC_PAGE_BYTES ||
                !fits(gap.image_offset, gap.length_bytes, header->image_bytes)) {
                return NPU_ERROR_IMAGE;
            }
            if (gap.image_offset > at) {
                next_gap = gap.image_offset < next_gap ? gap.image_offset : next_gap;
            } else if (gap.image_offset + gap.length_bytes > gap_end) {
                gap_end = gap.image_offset + gap.length_bytes;
            }
        }
        uint32_t end = gap_end > at ? gap_end : next_gap;
        crc = add_to_crc(crc, gap_end > at ? NULL : image + at, end - at);
        at = end;
    }
    return crc == header->crc ? NPU_OK : NPU_ERROR_IMAGE;
}

enum npu_result npu_check_image(const void *image, size_t length_bytes) {
    struct rc_image_header header;
    if (image == NULL) {
        return NPU_ERROR_ARGUMENT;
    }
    if (length_bytes < sizeof header) {
        return NPU_ERROR_IMAGE;
    }
    __builtin_memcpy(&header, image, sizeof header);
    if (header.magic != RC_IMAGE_MAGIC || header.format_version != RC_IMAGE_FORMAT_VERSION ||
        header.image_bytes > length_bytes || header.image_bytes > RC_MAX_IMAGE_BYTES ||
        header.resident_bytes < sizeof header || header.resident_bytes > header.image_bytes ||
        header.page_count > MAX_PAGES ||
        !fits(header.page_table_offset, header.page_count * sizeof(struct rc_page_entry),
              header.image_bytes)) {
        return NPU_ERROR_IMAGE;
    }
    TRY(check_image_crc(image, &header));
    return header.abi_major == RC_ABI_MAJOR ? NPU_OK : NPU_ERROR_ABI;
}

static bool has_sound_shape(const struct rc_tensor_entry *entry) {
    if (entry->rank > RC_MODEL_MAX_RANK) {
        return false;
    }
    // By division, since a product could wrap.
    uint32_t left = entry->length_bytes;
    for (uint32_t axis = 0; axis < entry->rank; axis++) {
        if (entry->shape[axis] == 0 || left % entry->shape[axis] != 0) {
            return false;
        }
        left /= entry->shape[axis];
    }
    return left == entry->element_bytes;
}

static bool has_sound_type(const struct rc_tensor_entry *entry) {
    uint32_t size = entry->element_bytes;
    return size != 0 && size <= MAX_ELEMENT_BYTES && (size & (size - 1)) == 0 &&
           (entry->kind == 'i' || entry->kind == 'u' || entry->kind == 'f' || entry->kind == 'c' ||
            entry->kind == 'b');
}

// Checked at each use, so that a file which changes after it was read can do no harm.
static enum npu_result read_entry(const struct npu_file *file, uint32_t index,
                                  struct npu_tensor *tensor) {
    struct rc_tensor_entry entry;
    __builtin_memcpy(&entry, file->entries + index * sizeof entry, sizeof entry);
    if (!has_sound_type(&entry) || !has_sound_shape(&entry) ||
        !fits(entry.arena_offset, entry.length_bytes, file->arena_bytes)) {
        return NPU_ERROR_DAMAGED;
    }
    *tensor = (struct npu_tensor){
        .size_bytes = entry.length_bytes,
        .arena_offset = entry.arena_offset,
        .zero_point = entry.zero_point,
        .kind = (char)entry.kind,
        .element_bytes = entry.element_bytes,
        .rank = entry.rank,
    };
    __builtin_memcpy(&tensor->scale, &entry.scale_bits, sizeof tensor->scale);
    for (uint32_t axis = 0; axis < entry.rank; axis++) {
        tensor->shape[axis] = entry.shape[axis];
    }
    return NPU_OK;
}

enum npu_result npu_input(const struct npu_file *file, uint32_t index, struct npu_tensor *tensor) {
    if (file == NULL || tensor == NULL || index >= file->input_count) {
        return NPU_ERROR_ARGUMENT;
    }
    return read_entry(file, index, tensor);
}

enum npu_result npu_output(const struct npu_file *file, uint32_t index, struct npu_tensor *tensor) {
    if (file == NULL || tensor == NULL || index >= file->output_count) {
        return NPU_ERROR_ARGUMENT;
    }
    return read_entry(file, file->input_count + index, tensor);
}

static enum npu_result find_table(const uint8_t *bytes, size_t length_bytes, size_t *offset) {
    static const uint8_t magic[] = {0x89, 'R', 'C', 'E', 'N', 'D', '\r', '\n'};
    struct rc_model_seal seal;
    if (length_bytes < sizeof seal) {
        return NPU_ERROR_NOT_CONVERTED;
    }
    size_t seal_offset = length_bytes - sizeof seal;
    __builtin_memcpy(&seal, bytes + seal_offset, sizeof seal);
    for (size_t index = 0; index < sizeof magic; index++) {
        if (seal.magic[index] != magic[index]) {
            return NPU_ERROR_NOT_CONVERTED;
        }
    }
    if (seal.version != RC_MODEL_FORMAT_VERSION) {
        return seal.version < RC_MODEL_FORMAT_VERSION ? NPU_ERROR_OLD_FORMAT : NPU_ERROR_NEW_FORMAT;
    }
    if (length_bytes > MAX_FILE_BYTES ||
        !fits(seal.manifest_bytes, sizeof(struct rc_load_table), seal_offset)) {
        return NPU_ERROR_DAMAGED;
    }
    *offset = seal_offset - seal.manifest_bytes - sizeof(struct rc_load_table);
    return NPU_OK;
}

static bool has_sound_sizes(const struct rc_load_table *table) {
    return table->commands_bytes != 0 && table->commands_bytes % 4 == 0 &&
           table->constants_bytes != 0 && table->output_count != 0 && table->arena_bytes != 0 &&
           table->arena_bytes <= RC_MODEL_MAX_ARENA_BYTES &&
           table->tensor_bytes % RC_TENSOR_SHARE_ALIGNMENT == 0;
}

enum npu_result npu_read_file(struct npu_file *file, const void *bytes, size_t length_bytes) {
    const uint8_t *start = bytes;
    if (file == NULL || bytes == NULL) {
        return NPU_ERROR_ARGUMENT;
    }
    *file = (struct npu_file){0};
    size_t table_offset;
    TRY(find_table(start, length_bytes, &table_offset));
    struct rc_load_table table;
    __builtin_memcpy(&table, start + table_offset, sizeof table);

    if (!fits(table.input_count, table.output_count,
              table_offset / sizeof(struct rc_tensor_entry))) {
        return NPU_ERROR_DAMAGED;
    }
    uint32_t entry_count = table.input_count + table.output_count;
    size_t entries_bytes = entry_count * sizeof(struct rc_tensor_entry);
    size_t entries_offset = table_offset - entries_bytes;
    if (!fits(table.commands_offset, table.commands_bytes, entries_offset) ||
        !fits(table.constants_offset, table.constants_bytes, entries_offset)) {
        return NPU_ERROR_DAMAGED;
    }
    uint32_t crc = add_to_crc(0, start + table.commands_offset, table.commands_bytes);
    crc = add_to_crc(crc, start + table.constants_offset, table.constants_bytes);
    crc = add_to_crc(crc, start + entries_offset, entries_bytes);
    crc = add_to_crc(crc, (const uint8_t *)&table, offsetof(struct rc_load_table, crc));
    if (crc != table.crc) {
        return NPU_ERROR_DAMAGED;
    }
    if (table.abi_major != RC_ABI_MAJOR || table.abi_minor > RC_ABI_MINOR) {
        return NPU_ERROR_ABI;
    }
    if (table.needs_runtime != 0) {
        return NPU_ERROR_NEEDS_CPU;
    }
    if (!has_sound_sizes(&table)) {
        return NPU_ERROR_DAMAGED;
    }

    const struct npu_file found = {
        .memory_bytes = RINGS_BYTES + round_up(table.commands_bytes, BUFFER_ALIGNMENT) +
                        round_up(table.constants_bytes, BUFFER_ALIGNMENT) +
                        round_up(table.arena_bytes, BUFFER_ALIGNMENT),
        .tensor_bytes = table.tensor_bytes,
        .input_count = table.input_count,
        .output_count = table.output_count,
        .features = table.features | RC_FEATURE_COMMAND_BUFFERS,
        .arena_bytes = table.arena_bytes,
        .commands_bytes = table.commands_bytes,
        .constants_bytes = table.constants_bytes,
        .commands = start + table.commands_offset,
        .constants = start + table.constants_offset,
        .entries = start + entries_offset,
    };
    for (uint32_t index = 0; index < entry_count; index++) {
        struct npu_tensor tensor;
        TRY(read_entry(&found, index, &tensor));
    }
    *file = found;
    return NPU_OK;
}
