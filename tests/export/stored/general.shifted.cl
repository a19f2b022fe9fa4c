#pragma OPENCL FP_CONTRACT OFF
kernel __attribute__((reqd_work_group_size(8, 4, 1)))
void shifted_kernel(
    global const ushort *restrict src_1,
    global ushort *restrict shifted_2,
    const long stride_shifted_0_0_3,
    const long stride_shifted_0_1_4,
    const long offset_shifted_0_5,
    const long k_6,
    const long stride_src_0_0_7,
    const long k_8,
    const long stride_src_0_1_9,
    const long offset_src_0_10,
    const long k_11,
    const long held_shifted_0_12,
    const long held_shifted_1_13,
    const long k_14,
    const long k_15)
{
    const long shifted_yo_16 = get_group_id(1);
    const long shifted_xo_17 = get_group_id(0);
    const long t_18 = held_shifted_1_13 - 4 * shifted_yo_16;
    const long t_19 = t_18 - 4;
    const long t_20 = held_shifted_0_12 - 8 * shifted_xo_17;
    const long t_21 = t_20 - 8;
    const long t_22 = min(t_19, t_21);
    const uchar t_23 = 0l <= t_22;
    if (t_23) {
        const long shifted_yi_24 = get_local_id(1);
        const long shifted_xi_25 = get_local_id(0);
        const long t_26 = 4 * shifted_yo_16 + k_8 + shifted_yi_24;
        const long t_27 = (ulong)stride_src_0_1_9 * (ulong)t_26;
        const long t_28 = k_6 + 8 * shifted_xo_17 + shifted_xi_25;
        const long t_29 = (ulong)t_28 * (ulong)stride_src_0_0_7;
        const long t_30 = t_27 + offset_src_0_10 + t_29;
        const ushort src_31 = src_1[t_30];
        const long t_32 = 8 * shifted_xo_17 + k_11 + shifted_xi_25;
        const long t_33 = (ulong)t_32 * (ulong)stride_src_0_0_7;
        const long t_34 = t_27 + offset_src_0_10 + t_33;
        const ushort src_35 = src_1[t_34];
        const ushort t_36 = (uint)src_31 - (uint)src_35;
        const long t_37 = 8 * shifted_xo_17 + shifted_xi_25;
        const long t_38 = (ulong)stride_shifted_0_0_3 * (ulong)t_37;
        const long t_39 = 4 * shifted_yo_16 + shifted_yi_24;
        const long t_40 = (ulong)t_39 * (ulong)stride_shifted_0_1_4;
        const long t_41 = t_38 + t_40 + offset_shifted_0_5;
        shifted_2[t_41] = t_36;
    }
    else {
        const long t_42 = min(t_18, 4l);
        const long shifted_yi_43 = get_local_id(1);
        if (shifted_yi_43 < t_42) {
            const long t_44 = min(t_20, 8l);
            const long shifted_xi_45 = get_local_id(0);
            if (shifted_xi_45 < t_44) {
                const long t_46 = 4 * shifted_yo_16 + k_8 + shifted_yi_43;
                const long t_47 = (ulong)stride_src_0_1_9 * (ulong)t_46;
                const long t_48 = k_6 + 8 * shifted_xo_17 + shifted_xi_45;
                const long t_49 = (ulong)t_48 * (ulong)stride_src_0_0_7;
                const long t_50 = t_47 + offset_src_0_10 + t_49;
                const ushort src_51 = src_1[t_50];
                const long t_52 = 8 * shifted_xo_17 + k_11 + shifted_xi_45;
                const long t_53 = (ulong)t_52 * (ulong)stride_src_0_0_7;
                const long t_54 = t_47 + offset_src_0_10 + t_53;
                const ushort src_55 = src_1[t_54];
                const ushort t_56 = (uint)src_51 - (uint)src_55;
                const long t_57 = 8 * shifted_xo_17 + shifted_xi_45;
                const long t_58 = (ulong)stride_shifted_0_0_3 * (ulong)t_57;
                const long t_59 = 4 * shifted_yo_16 + shifted_yi_43;
                const long t_60 = (ulong)t_59 * (ulong)stride_shifted_0_1_4;
                const long t_61 = t_58 + t_60 + offset_shifted_0_5;
                shifted_2[t_61] = t_56;
            }
        }
    }
}
