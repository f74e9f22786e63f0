(** Written by proofs/references.py. *)
From Halfulp Require Import Floats.Dyadic.

Definition expm1_reference : polynomial := compose
  (D (0x3ffffffffffffffffffffefbacd3) (-110) ::
   D (0xffffffffffffffffffffff8c51b) (-109) ::
   D (0x2aaaaaaaaaaaaaaaaab9210da6a) (-108) ::
   D (0x5555555555555555555bc29186) (-107) ::
   D (0x88888888888888866c9c5c1dc) (-106) ::
   D (0xb60b60b60b60b60a70c8d67d) (-105) ::
   D (0xd00d00d00d00ee0ba84ece5) (-104) ::
   D (0xd00d00d00d00dd6131da9b) (-103) ::
   D (0xb8ef1d2ab56822a61631f) (-102) ::
   D (0x93f27dbbc49dcd8dfc75) (-101) ::
   D (0x6b9915a2ef769d75309) (-100) ::
   D (0x47bb63c14464d48ddf) (-99) ::
   D (0x2c2485a28f4a62c4c) (-98) ::
   D (0x193971c32dbf586d) (-97) ::
   D (0xd7b1b03cb707ac) (-96) ::
   D (0x6bd2809292513) (-95) :: nil)
  (X - constant (D (0x0) (-6))).

Definition log_reference : polynomial := compose
  (D (0x80ac48e4f577bb4ca33d06ef9e63) (-110) ::
   D (0xadebce8954635dbea280327317) (-104) ::
   D (0x1a7a7a539ba0e0a8cf40ddf98) (-98) ::
   D (0x4cd0ac24686cccfdf7231ca) (-92) ::
   D (0xf2b2597c4aed0863b740b) (-86) ::
   D (0x326b5e14cf2dcd106d35) (-80) ::
   D (0xad54c48951fd724f0b) (-74) ::
   D (0x262580ba7d3d99eef) (-68) ::
   D (0x88c229b5175c89a) (-62) ::
   D (0x1f12e68c960688) (-56) ::
   D (0x724ed097885a) (-50) ::
   D (0x1a814572615) (-44) :: nil)
  (X - constant (D (0x1) (-6))).

Definition log1p_reference : polynomial := compose
  (D (0x400000000000000000228c5528ec) (-110) ::
   D (-0x20000000000000000020644dc30) (-106) ::
   D (0x15555555555555481bbb38d03a) (-102) ::
   D (-0xffffffffffffff399b707698) (-98) ::
   D (0xccccccccccda05caa9a6d98) (-94) ::
   D (-0xaaaaaaaaaab710600f13ce) (-90) ::
   D (0x92492491f9d5e9f05a980) (-86) ::
   D (-0x7fffffffb5a4a2e30cd7) (-82) ::
   D (0x71c71d543a0e4da3ed2) (-78) ::
   D (-0x6666673ab689ef9980) (-74) ::
   D (0x5d15fa1297576e6a3) (-70) ::
   D (-0x55541e4ca881a656) (-66) ::
   D (0x4fb59de12ec0c57) (-62) ::
   D (-0x4a063be74f2aa6) (-58) :: nil)
  (X - constant (D (0x0) (-6))).

Definition erf_reference : polynomial := compose
  (D (0x10cea61d08cae53b33d398ccff50) (-110) ::
   D (-0x945debee1ad92eec9477c7d4014) (-114) ::
   D (0x7ac8a7ecd858736994cb155ef9c) (-118) ::
   D (-0x70e4147039443782e9e239f0295) (-122) ::
   D (0x6cf17a5c29cca8ee2b37a1c513b) (-126) ::
   D (-0x6c042f61face03a52afb11395a1) (-130) ::
   D (0x6cca27bcb29250632fc0de74ee3) (-134) ::
   D (-0x6e6620ecb51a1f8737c81b9ecee) (-138) ::
   D (0x7010b3e572407088701084ac6e0) (-142) ::
   D (-0x70fb9d64dc9949f8dc7db4e5cc2) (-146) ::
   D (0x70593906bc81cc3ac986fd9368e) (-150) ::
   D (-0x6d7abef6b3b8120882374116a50) (-154) ::
   D (0x67f689528894a61d5c91f74f750) (-158) ::
   D (-0x5fc5b0db5b8e8609dfa329d25cf) (-162) ::
   D (0x554bbd28b71d6bf9d3a2444d87b) (-166) ::
   D (-0x4943ef36e25dde3a675d0cae0f7) (-170) ::
   D (0x3c99ed3fa680b29fa9822a9a7ad) (-174) ::
   D (-0x303a9897c94686c82131756fda3) (-178) ::
   D (0x24eaf7d6d55dbb6731d50805926) (-182) ::
   D (-0x1b2ee9c8bbda2b56481be9ac286) (-186) ::
   D (0x134296a07c63c0216c120c74e94) (-190) ::
   D (-0xd237f2a3e808f60158c7aa3fa1) (-194) ::
   D (0x8a2a5cd40f6c9342d5a848e421) (-198) ::
   D (-0x578f3dc9f06a80e91dedde960f) (-202) ::
   D (0x358c539fe8dd9d343ad394e92c) (-206) ::
   D (-0x1fa13824c04e108d874622f2b1) (-210) ::
   D (0x120f8ac6307bb0f9dcb91eeb99) (-214) ::
   D (-0x9fa5380714a55f44bb3d368ca) (-218) ::
   D (0x5568045d1528a1367c811bba6) (-222) ::
   D (-0x2c47eb8c560415cb4efd48da9) (-226) ::
   D (0x1644b218b13a3e1d2703e1861) (-230) ::
   D (-0xadeceb77a76e4a82f89e047d) (-234) ::
   D (0x527a056ca829856213cba2a7) (-238) ::
   D (-0x2605771a2c8a12ddc9175b6a) (-242) ::
   D (0x110d20473bf73f462642ffa9) (-246) ::
   D (-0x771b0972200667162548156) (-250) ::
   D (0x32a6eef8773c6fbbaa775f9) (-254) ::
   D (-0x14fef4429cb8ae631737729) (-258) ::
   D (0x87cd063aa9402ad03568df) (-262) ::
   D (-0x3593636452c6c9e58c8984) (-266) ::
   D (0x14a5859a1ed6fd9af4e005) (-270) ::
   D (-0x7c4b82535657d9afe9635) (-274) ::
   D (0x2d931b29db42de21e1cdc) (-278) ::
   D (-0x1066e01402f28b5751b6e) (-282) ::
   D (0x5e022c2e43434dedeecc) (-286) ::
   D (-0x2046db18056d2dd1770b) (-290) ::
   D (0x9ec346c934c1ea0846a) (-294) ::
   D (-0x3527ced49f97f788259) (-298) ::
   D (0x17dc9a1149b16dc922f) (-302) ::
   D (-0x75a953353869a5a705) (-306) ::
   D (0x43b5f3b420ec50da4) (-310) ::
   D (-0x1fad0e5298d30c1b4) (-314) ::
   D (0x6c8f1be04e22d9500) (-318) ::
   D (-0x1eef41abc0d9226a4) (-322) :: nil)
  (X - constant (D (0x3a0) (-6))).

Definition erfc_reference : polynomial := compose
  (D (0x4624cafc2385510981aa12747ce8) (-110) ::
   D (0x3e7fc63d96937e444afaa96cb753) (-107) ::
   D (0x317c405a4d8e0b14455c728d3fcc) (-104) ::
   D (0x229d59635a069208c44531cdfc45) (-101) ::
   D (0x152cac2371014e826e03d6571a77) (-98) ::
   D (0xb22fec525dc4bf99da0096c64dc) (-95) ::
   D (0x4e36f4b238d31de9ea1c522f3d3) (-92) ::
   D (0x1b00c052c8532271f49267be8d3) (-89) ::
   D (0x6423d1c88bef0fe9cc262d2db4) (-86) ::
   D (0x49a6d4550309a46c10f99d8b3) (-83) ::
   D (-0x774a10da3ef20f59fe5ef434c) (-80) ::
   D (-0x2e59b3a77cc4697f2fabf8d47) (-77) ::
   D (-0xf3f8080e7a0e59f8e46d121) (-74) ::
   D (0x4f1b5bd833302b2f93e6efa0) (-71) ::
   D (0x13b19876e72c46e3d220919d) (-68) ::
   D (-0x5f843bfd431e2268eee2257) (-65) ::
   D (-0x38f1d61e3f8558c710b6d38) (-62) ::
   D (0x4f822edf10b08b40619cc9) (-59) ::
   D (0x8965c63766139bb184d5b6) (-56) ::
   D (0xad821704b258494f5163) (-53) ::
   D (-0x14ae8a6020da22f5ec964d) (-50) ::
   D (-0x10160b3e1e03b41805b68) (-47) ::
   D (0x3481532083fe774c8436b) (-44) ::
   D (0x2d816737af9478f99759) (-41) ::
   D (-0x8ba59761b14964aebd68) (-38) ::
   D (-0x4764b9803f0741f3155) (-35) ::
   D (0x1698656086dafe217a3d) (-32) ::
   D (0x160503182a4c27e2c8) (-29) ::
   D (-0x300d6cbea3827f337b1) (-26) ::
   D (0x6de5847626ded190d) (-23) ::
   D (0x3a74907614f9bd586a) (-20) :: nil)
  (X - constant (D (0x8) (-6))).
