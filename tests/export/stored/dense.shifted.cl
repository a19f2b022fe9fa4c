#pragma OPENCL FP_CONTRACT OFF
kernel __attribute__((reqd_work_group_size(8, 4, 1)))
void shifted_kernel(
    global const ushort *restrict src_1,
    global ushort *restrict shifted_2,
    const int k_3,
    const int k_4,
    const int k_5,
    const int held_shifted_0_6,
    const int held_shifted_1_7,
    const int k_8,
    const int k_9)
{
    const int shifted_yo_10 = get_group_id(1);
    const int shifted_xo_11 = get_group_id(0);
    const int t_12 = held_shifted_1_7 - 4 * shifted_yo_10;
    const int t_13 = t_12 - 4;
    const int t_14 = held_shifted_0_6 - 8 * shifted_xo_11;
    const int t_15 = t_14 - 8;
    const int t_16 = min(t_13, t_15);
    const uchar t_17 = 0 <= t_16;
    if (t_17) {
        const int shifted_yi_18 = get_local_id(1);
        const int shifted_xi_19 = get_local_id(0);
        const int t_20 = 4 * shifted_yo_10 + shifted_yi_18;
        const int t_21 = (uint)k_4 * (uint)t_20;
        const int t_22 = 8 * t_21 + 8 * shifted_xo_11 + k_5 + shifted_xi_19;
        const ushort src_23 = src_1[t_22];
        const int t_24 = 8 * t_21 + 8 * shifted_xo_11 + shifted_xi_19;
        const ushort src_25 = src_1[t_24];
        const ushort t_26 = (uint)src_23 - (uint)src_25;
        const int t_27 = (uint)t_20 * (uint)k_3;
        const int t_28 = 8 * t_27 + 8 * shifted_xo_11 + shifted_xi_19;
        shifted_2[t_28] = t_26;
    }
    else {
        const int t_29 = min(t_12, 4);
        const int shifted_yi_30 = get_local_id(1);
        if (shifted_yi_30 < t_29) {
            const int t_31 = min(t_14, 8);
            const int shifted_xi_32 = get_local_id(0);
            if (shifted_xi_32 < t_31) {
                const int t_33 = 4 * shifted_yo_10 + shifted_yi_30;
                const int t_34 = (uint)k_4 * (uint)t_33;
                const int t_35 = 8 * t_34 + 8 * shifted_xo_11 + k_5 + shifted_xi_32;
                const ushort src_36 = src_1[t_35];
                const int t_37 = 8 * t_34 + 8 * shifted_xo_11 + shifted_xi_32;
                const ushort src_38 = src_1[t_37];
                const ushort t_39 = (uint)src_36 - (uint)src_38;
                const int t_40 = (uint)t_33 * (uint)k_3;
                const int t_41 = 8 * t_40 + 8 * shifted_xo_11 + shifted_xi_32;
                shifted_2[t_41] = t_39;
            }
        }
    }
}
