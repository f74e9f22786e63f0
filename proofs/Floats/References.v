(** Written by proofs/references.py. *)
From Halfulp Require Import Floats.Dyadic.

Definition expm1_reference : polynomial := compose
  (D (0xfffffffffffffffffffffbeeb) (-100) ::
   D (0x3fffffffffffffffffffffe31) (-99) ::
   D (0xaaaaaaaaaaaaaaaaaae48437) (-98) ::
   D (0x15555555555555555556f0a4) (-97) ::
   D (0x22222222222222219b27170) (-96) ::
   D (0x2d82d82d82d82d829c3236) (-95) ::
   D (0x3403403403403b82ea13b) (-94) ::
   D (0x34034034034037584c77) (-93) ::
   D (0x2e3bc74aad5a08a9859) (-92) ::
   D (0x24fc9f6ef12773637f) (-91) ::
   D (0x1ae64568bbdda75d5) (-90) ::
   D (0x11eed8f051193523) (-89) ::
   D (0xb092168a3d298b) (-88) ::
   D (0x64e5c70cb6fd6) (-87) ::
   D (0x35ec6c0f2dc2) (-86) ::
   D (0x1af4a024a49) (-85) :: nil)
  (X - constant (D (0x0) (-6))).

Definition log_reference : polynomial := compose
  (D (0x202b12393d5deed328cf41bbe8) (-100) ::
   D (0x2b7af3a25518d76fa8a00c9d) (-94) ::
   D (0x69e9e94e6e8382a33d0378) (-88) ::
   D (0x13342b091a1b333f7dc8c) (-82) ::
   D (0x3cac965f12bb4218edd) (-76) ::
   D (0xc9ad78533cb73441b) (-70) ::
   D (0x2b553122547f5c94) (-64) ::
   D (0x989602e9f4f668) (-58) ::
   D (0x22308a6d45d72) (-52) ::
   D (0x7c4b9a32582) (-46) ::
   D (0x1c93b425e2) (-40) ::
   D (0x6a0515ca) (-34) :: nil)
  (X - constant (D (0x1) (-6))).

Definition erf_reference : polynomial := compose
  (D (0x446b3b0a3f308c80d0b185bd5) (-100) ::
   D (-0x2718ab071102915fabf47a1cc) (-104) ::
   D (0x218293c69a5d60b96052387bb) (-108) ::
   D (-0x1fe893093363c76a166a40fd4) (-112) ::
   D (0x1fe293d7e5a78cf8ac83404b0) (-116) ::
   D (-0x20b89aa6b1a276ee1ffd8c55f) (-120) ::
   D (0x2214512249c3133a78ca3b54e) (-124) ::
   D (-0x23b57de1dc52bfd17b4230a46) (-128) ::
   D (0x25588574c6d8291cd03f9361c) (-132) ::
   D (-0x26af68f4c53a059b900218935) (-136) ::
   D (0x2766dc7260e8dba652a125f46) (-140) ::
   D (-0x2733f9c481586fb24a0b13e43) (-144) ::
   D (0x25e549263be3e93d7cc6a4cb3) (-148) ::
   D (-0x2370730cabf6de37aabd33dac) (-152) ::
   D (0x1ff7013b9cb497fd2f6984456) (-156) ::
   D (-0x1bc00db8886f76d2e6a9c7b79) (-160) ::
   D (0x1728fbdaa403521a73e2647f9) (-164) ::
   D (-0x12925d5ee0a8991a01dd96b36) (-168) ::
   D (0xe4ec8df142c0b6245a745c5b) (-172) ::
   D (-0xa97cd6f53c74cc461d36d31e) (-176) ::
   D (0x78a75cc307b086af2fd796b6) (-180) ::
   D (-0x52a45c6f99fa39972ff90280) (-184) ::
   D (0x368245766b76350b5fcbbc94) (-188) ::
   D (-0x22a6ab157d7e3f1b39f31c62) (-192) ::
   D (0x153fc3a7497da21e2db8c3b9) (-196) ::
   D (-0xc94ebec6f6ca902bf1981f9) (-200) ::
   D (0x73328bb6d7822cc10f140c6) (-204) ::
   D (-0x3fc387790177c6651bf43e8) (-208) ::
   D (0x222a191354e9487424fa512) (-212) ::
   D (-0x11bdf9c2afaccd18441a18f) (-216) ::
   D (0x8f235c22a4b90b262ad405) (-220) ::
   D (-0x45efeff69c5eb2b5cae403) (-224) ::
   D (0x20f524f6410216be91bb55) (-228) ::
   D (-0xf3cef9a89589096f4a7fc) (-232) ::
   D (0x71a1f7354f7db2bf9a25e) (-236) ::
   D (-0x3145b41381a17a9064e74) (-240) ::
   D (0x11954e5837e5307b89425) (-244) ::
   D (-0x78769cadfcca906cbd38) (-248) ::
   D (0x5102064bd382da51bce4) (-252) ::
   D (-0x1e621c87dba76b4b9cce) (-256) ::
   D (-0x1996f18973b8b66c87c) (-260) ::
   D (0x2eef3bce7ca03f50b0) (-264) ::
   D (0x3541e3215e86071f52a) (-268) ::
   D (-0x1258e10d9a9d5a9a40e) (-272) :: nil)
  (X - constant (D (0x380) (-6))).

Definition erfc_reference : polynomial := compose
  (D (0x118932bf08e15442606a849d1f) (-100) ::
   D (0xf9ff18f65a4df9112beaa5b2e) (-97) ::
   D (0xc5f1016936382c511571ca350) (-94) ::
   D (0x8a75658d681a48231114c737f) (-91) ::
   D (0x54b2b08dc4053a09b80f595c7) (-88) ::
   D (0x2c8bfb1497712fe6768025b19) (-85) ::
   D (0x138dbd2c8e34c77a7a87148bd) (-82) ::
   D (0x6c03014b214c89c7d2499efa) (-79) ::
   D (0x1908f47222fbc3fa73098b4b) (-76) ::
   D (0x1269b51540c2691b043e676) (-73) ::
   D (-0x1dd284368fbc83d67f97bd1) (-70) ::
   D (-0xb966ce9df311a5fcbeafe3) (-67) ::
   D (-0x3cfe02039e83967e391b4) (-64) ::
   D (0x13c6d6f60ccc0acbe4f9bc) (-61) ::
   D (0x4ec661db9cb11b8f48824) (-58) ::
   D (-0x17e10eff50c7889a3bb89) (-55) ::
   D (-0xe3c75878fe15631c42db) (-52) ::
   D (0x13e08bb7c42c22d01867) (-49) ::
   D (0x2259718dd984e6ec6135) (-46) ::
   D (0x2b6085c12c961253d4) (-43) ::
   D (-0x52ba298083688bd7b26) (-40) ::
   D (-0x40582cf8780ed06017) (-37) ::
   D (0xd2054c820ff9dd3211) (-34) ::
   D (0xb6059cdebe51e3e66) (-31) ::
   D (-0x22e965d86c52592baf) (-28) ::
   D (-0x11d92e600fc1d07cc) (-25) ::
   D (0x5a6195821b6bf885f) (-22) ::
   D (0x58140c60a9309f9) (-19) ::
   D (-0xc035b2fa8e09fcce) (-16) ::
   D (0x1b79611d89b7b46) (-13) ::
   D (0xe9d241d853e6f56) (-10) :: nil)
  (X - constant (D (0x8) (-6))).
