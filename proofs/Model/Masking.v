(** What a scan depends on, and what it does not. No law of the operations is used. *)
From Halfulp Require Export Model.Plan Model.Sweep.

Lemma terms_app {H} i (a b : list (nat * H)) : terms i (a ++ b) = terms i a ++ terms i b.
Proof. unfold terms. now rewrite filter_app, map_app. Qed.

Lemma terms_cons {H} i j (c : H) rest :
  terms i ((j, c) :: rest) = if j =? i then c :: terms i rest else terms i rest.
Proof. unfold terms. cbn. now destruct (j =? i). Qed.

Lemma terms_none {H} i (pending : list (nat * H)) : terms i pending = [] <-> ~ In i (map fst pending).
Proof.
  induction pending as [|[j c] rest IH]; [easy|]. rewrite terms_cons. cbn.
  destruct (Nat.eqb_spec j i); intuition easy.
Qed.

Lemma terms_some {H} {i} {pending : list (nat * H)} {t ts} :
  terms i pending = t :: ts -> In i (map fst pending).
Proof. intros E. destruct (in_dec Nat.eq_dec i (map fst pending)) as [|N%terms_none]; congruence. Qed.

Section Masking.
  Context {op V : Type} (book : rulebook op) (apply : op -> list V -> V).

  Lemma edges_are_operands n j : In j (map fst (edges book n)) -> In j (operands n).
  Proof.
    unfold edges. destruct (detached n); [easy|]. generalize 0.
    induction (operands n); cbn; [easy|]. intros k. destruct (rule _ _ _); cbn; intuition eauto.
  Qed.

  Lemma passes_to_operands g i j : In j (passes_to book g i) -> In j (operands_of g i).
  Proof. unfold passes_to, operands_of. destruct (nth_error g i); auto using edges_are_operands. Qed.

  Lemma wanted_below_passes wanted g i j : In j (wanted_below book wanted g i) -> In j (passes_to book g i).
  Proof.
    unfold wanted_below, passes_to. destruct (nth_error g i); [|easy].
    intros (e & <- & [He _]%filter_In)%in_map_iff. now apply in_map.
  Qed.

  Lemma shares_nodes wanted {g} table {i n} c :
    nth_error g i = Some n -> map fst (shares book apply wanted table n c) = wanted_below book wanted g i.
  Proof. unfold wanted_below, shares. intros ->. now rewrite map_map. Qed.

  Let inside (set : nat -> Prop) (pending : list (nat * V)) := forall j, In j (map fst pending) -> set j.

  Lemma inside_step wanted g table targets pending i n c t ts :
    let reached := ancestor (wanted_below book wanted g) targets in
    inside reached pending -> nth_error g i = Some n -> terms i pending = t :: ts ->
    inside reached (pending ++ shares book apply wanted table n c).
  Proof.
    intros reached H Hn Hi%terms_some j. rewrite map_app, (shares_nodes _ _ _ Hn).
    intros [|]%in_app_or; [auto|]. apply ancestor_below with i; [now apply H|easy].
  Qed.

  Lemma scan_congruence wanted g other table other_table targets :
    let reached := ancestor (wanted_below book wanted g) targets in
    (forall i, reached i -> nth_error other i = nth_error g i) ->
    (forall i n c, reached i -> nth_error g i = Some n ->
                   shares book apply wanted other_table n c = shares book apply wanted table n c) ->
    forall count pending, inside reached pending ->
      scan_from book apply wanted other other_table count pending =
        scan_from book apply wanted g table count pending.
  Proof.
    intros reached Hnodes Hshares. induction count as [|i IH]; intros pending H; [easy|]. cbn.
    destruct (terms i pending) as [|t ts] eqn:E.
    { destruct (nth_error other i), (nth_error g i); auto. }
    pose proof (H _ (terms_some E)) as Hi. rewrite Hnodes by easy.
    destruct (nth_error g i) as [n|] eqn:Hn; [|auto]. rewrite (Hshares i) by easy.
    f_equal. eapply IH, inside_step; eauto.
  Qed.

  Lemma seed_inside below targets target (seed : V) :
    In target targets -> inside (ancestor below targets) [(target, seed)].
  Proof. intros H j [<-|[]]. now constructor. Qed.

  Lemma ancestor_weaken (small large : nat -> list nat) roots i :
    (forall i j, In j (small i) -> In j (large i)) -> ancestor small roots i -> ancestor large roots i.
  Proof. induction 2; eauto using ancestor. Qed.

  Lemma reached_is_needed wanted g roots i :
    ancestor (wanted_below book wanted g) roots i -> ancestor (operands_of g) roots i.
  Proof. apply ancestor_weaken. eauto using passes_to_operands, wanted_below_passes. Qed.

  (** No rule runs but at a node that a cotangent can reach from the target. *)
  Theorem the_scan_reaches_only_ancestors wanted g table target seed i :
    In i (map fst (scan book apply wanted g table target seed)) -> ancestor (passes_to book g) [target] i.
  Proof.
    intros H. apply (ancestor_weaken _ _ _ _ (wanted_below_passes wanted g)). revert H. unfold scan.
    generalize (seed_inside (wanted_below book wanted g) _ _ seed (in_eq target [])).
    generalize [(target, seed)], (S target). intros pending count. revert pending.
    induction count as [|k IH]; intros pending H; [easy|]. cbn.
    destruct (nth_error g k) eqn:Hn; [|now apply IH]. destruct (terms k pending) eqn:E; [now apply IH|].
    intros [<-|Hi]; [apply H, (terms_some E)|]. revert Hi. eapply IH, inside_step; eauto.
  Qed.

  Lemma scan_of_ancestors wanted g other table other_table roots target seed :
    In target roots ->
    (forall i, ancestor (operands_of g) roots i -> nth_error other i = nth_error g i /\
      other_table i = table i) ->
    scan book apply wanted other other_table target seed = scan book apply wanted g table target seed.
  Proof.
    intros Ht Hsame. apply scan_congruence with roots; [| |now apply seed_inside].
    - intros i Hi%reached_is_needed. now apply Hsame.
    - intros i n c Hi%reached_is_needed Hn. unfold shares. rewrite (map_ext_in other_table table); [easy|].
      rewrite <- (operands_of_node Hn). intros j Hj. apply Hsame. eauto using ancestor_below.
  Qed.

  (** Change, add or remove any nodes that the target is not computed from: the scan stays as it was. *)
  Theorem non_ancestors_cannot_affect_a_gradient absent wanted g other target seed :
    well_formed g -> well_formed other ->
    (forall i, needed_for g [target] i = true -> nth_error other i = nth_error g i) ->
    scan book apply wanted other (value absent apply other) target seed =
    scan book apply wanted g (value absent apply g) target seed.
  Proof.
    intros Hg Hother Hsame. setoid_rewrite the_mask_is_the_ancestors in Hsame; [|easy].
    apply scan_of_ancestors with [target]; [now left|].
    split; [auto|]. now apply value_depends_on_ancestors with [target].
  Qed.

  (** * The read set *)

  Lemma run_rule_reads p c (args others : list V) :
    (forall k, reads_operand p k = true -> nth k others c = nth k args c) ->
    run_rule apply p c others = run_rule apply p c args.
  Proof.
    intros H. assert (Hfetch : forall r made, In r (result p :: flat_map snd (steps p)) ->
                                              fetch c others made r = fetch c args made r).
    { intros [|k|] made Hr; try easy. apply H, existsb_exists. exists (Operand k). now rewrite Nat.eqb_refl. }
    unfold run_rule. rewrite Hfetch by now left. f_equal. generalize (@nil V). clear H.
    induction (steps p) as [|[o refs] rest IH]; intros made; [easy|]. cbn in *.
    setoid_rewrite in_app_iff in Hfetch.
    rewrite (map_ext_in _ (fetch c args made)), IH; intuition.
  Qed.

  Lemma marked_is_reached wanted g targets i : well_formed g ->
    In i (mark (wanted_below book wanted g) (length g) targets) <->
    ancestor (wanted_below book wanted g) targets i.
  Proof.
    intros Hg.
    apply mark_exact; intros a b H%wanted_below_passes%passes_to_operands; eauto using operands_of_inside.
  Qed.

  Lemma scan_of_read_set wanted g table other_table targets target seed :
    well_formed g -> In target targets ->
    (forall j, In j (read_set book wanted g targets) -> other_table j = table j) ->
    scan book apply wanted g other_table target seed = scan book apply wanted g table target seed.
  Proof.
    intros Hg Ht Hsame. apply scan_congruence with targets; [easy| |now apply seed_inside].
    intros i n c Hi Hn. apply map_ext_in. intros e He. f_equal. apply run_rule_reads. intros k Hk.
    destruct (lt_dec k (length (operands n))); [|rewrite !nth_overflow; rewrite ?map_length; easy || lia].
    rewrite (nth_indep _ c (other_table 0)), (nth_indep _ c (table 0)), !map_nth by now rewrite map_length.
    apply Hsame, in_flat_map. exists i. split.
    - now apply marked_is_reached.
    - rewrite Hn. apply in_map_iff. exists k. split; [easy|]. apply filter_In. rewrite in_seq, existsb_exists.
      split; [lia|eauto].
  Qed.

  Definition narrower (few many : nat -> bool) := forall i, few i = true -> many i = true.

  Lemma read_set_narrows few many g targets :
    well_formed g -> narrower few many -> incl (read_set book few g targets) (read_set book many g targets).
  Proof.
    intros Hg Hfew. assert (Hedges : forall n, incl (wanted_edges book few n) (wanted_edges book many n)).
    { intros n e []%filter_In. apply filter_In. auto. }
    intros j (i & Hi & Hj)%in_flat_map. apply in_flat_map. exists i. split.
    - rewrite marked_is_reached in * by easy. revert Hi. apply ancestor_weaken. unfold wanted_below.
      intros a. destruct (nth_error g a); [apply incl_map, Hedges|easy].
    - destruct (nth_error g i); [|easy]. revert j Hj. apply incl_map.
      intros k [Hk (e & He%Hedges & Hreads)%existsb_exists]%filter_In.
      apply filter_In. rewrite existsb_exists. eauto.
  Qed.

  (** Whatever [junk] the freed and masked slots hold, a scan for the [planned] gradients, or for fewer, is
      that of the complete run. *)
  Theorem a_training_run_keeps_all_that_backward_reads absent planned g roots targets kept :
    well_formed g -> incl targets roots -> (forall i, In i roots -> i < length g) ->
    (forall j, In j (read_set book planned g targets) -> kept j = true) ->
    exists slots, execute absent apply g (plan g roots kept) = Some slots /\
      forall junk wanted target seed, In target targets -> narrower wanted planned ->
        scan book apply wanted g (or_else junk slots) target seed =
        scan book apply wanted g (value absent apply g) target seed.
  Proof.
    intros Hg Htargets Hroots Hkept.
    destruct (a_plan_never_reads_a_freed_slot absent apply g Hg roots kept) as (slots & Hrun & Hright & _).
    exists slots. split; [easy|]. intros junk wanted target seed Ht Hwanted.
    pose (mixed i := if needed_for g roots i then or_else junk slots i else value absent apply g i).
    transitivity (scan book apply wanted g mixed target seed).
    - apply scan_of_ancestors with roots; [auto|]. intros i Hi%(the_mask_is_the_ancestors _ _ _ Hg).
      unfold mixed. now rewrite Hi.
    - apply scan_of_read_set with targets; [easy..|].
      intros j Hj%(read_set_narrows _ _ _ _ Hg Hwanted). unfold mixed, or_else.
      destruct (needed_for g roots j) eqn:E; [|easy]. rewrite Hright; auto. apply in_schedule. split; [|easy].
      apply the_mask_is_the_ancestors in E; [|easy]. clear Hj. induction E as [|i j _ IH Hj%Hg]; [auto|lia].
  Qed.

  (** * A [wrt] list *)

  Lemma leading_to_grows g wrt j small large :
    small <= large -> In j (leading_to book g wrt small) -> In j (leading_to book g wrt large).
  Proof. induction 1; [easy|]. cbn. destruct (existsb _ _); auto with datatypes. Qed.

  Lemma leading_to_settles g wrt j small large :
    small <= large -> j < small -> In j (leading_to book g wrt large) -> In j (leading_to book g wrt small).
  Proof. induction 1; [easy|]. cbn. destruct (existsb _ _); [|easy]. intros ? [|]; [lia|auto]. Qed.

  Lemma wanted_upwards g wrt i j : well_formed g ->
    In j (passes_to book g i) -> wanted_for book g wrt j = true -> wanted_for book g wrt i = true.
  Proof.
    unfold wanted_for. rewrite !mem_In. intros Hg Hij Hj.
    pose proof (passes_to_operands _ _ _ Hij) as H. pose proof (operands_of_inside _ _ _ H). apply Hg in H.
    apply leading_to_grows with (S i); [lia|]. cbn. replace (existsb _ _) with true; [now left|].
    symmetry. apply existsb_exists. exists j. rewrite mem_In. split; [easy|].
    apply leading_to_settles with (length g); easy || lia.
  Qed.

  Lemma a_shorter_list_is_narrower g few many :
    incl few many -> narrower (wanted_for book g few) (wanted_for book g many).
  Proof.
    intros H i. unfold wanted_for. rewrite !mem_In. revert i. induction (length g) as [|k IH]; [easy|]. cbn.
    destruct (existsb _ _) eqn:E; [|destruct (existsb (fun j => mem j (leading_to _ _ many _)) _); cbn; auto].
    apply existsb_exists in E as (j & Hj & Hfound%mem_In%IH%mem_In).
    rewrite (proj2 (existsb_exists _ _)) by eauto. cbn. intuition.
  Qed.

  Lemma terms_of_shares wanted table n c j : wanted j = true ->
    terms j (shares book apply wanted table n c) = terms j (shares book apply everything table n c).
  Proof.
    intros Hj. unfold shares, wanted_edges. induction (edges book n) as [|e rest IH]; [easy|].
    cbn [filter everything].
    destruct (wanted (fst e)) eqn:E; cbn [map]; rewrite !terms_cons, IH; [easy|].
    destruct (Nat.eqb_spec (fst e) j); congruence.
  Qed.

  (** [backward(target, wrt)] skips work, and gives what [backward(target)] gives for each [wrt]. *)
  Theorem a_wrt_list_changes_no_gradient g table target seed wrt w : well_formed g -> In w wrt ->
    terms w (scan book apply (wanted_for book g wrt) g table target seed) =
    terms w (scan book apply everything g table target seed).
  Proof.
    intros Hg Hw. set (wanted := wanted_for book g wrt).
    assert (Hwanted : wanted w = true) by (apply mem_In, leading_to_grows with 0; [lia|easy]).
    enough (H : forall count few all, (forall j, wanted j = true -> terms j few = terms j all) ->
              terms w (scan_from book apply wanted g table count few) =
              terms w (scan_from book apply everything g table count all)) by now apply H.
    induction count as [|i IH]; intros few all H; [easy|]. cbn [scan_from].
    destruct (nth_error g i) as [n|] eqn:Hn; [|auto]. destruct (wanted i) eqn:Hi.
    - rewrite (H i Hi). destruct (terms i all); [auto|]. rewrite !terms_cons. erewrite IH; [easy|].
      intros j Hj. now rewrite !terms_app, H, terms_of_shares.
    - assert (Hnone : forall f c j, wanted j = true -> terms j (shares book apply f table n c) = []).
      { intros f c j Hj. apply terms_none. rewrite (shares_nodes _ _ _ Hn). intros Hij%wanted_below_passes.
        apply (wanted_upwards _ wrt _ _ Hg Hij) in Hj. fold wanted in Hj. congruence. }
      assert (Hne : i =? w = false) by (apply Nat.eqb_neq; congruence).
      destruct (terms i few), (terms i all); rewrite ?terms_cons, ?Hne; apply IH; intros j Hj;
        rewrite ?terms_app, ?Hnone, ?app_nil_r; auto.
  Qed.
End Masking.
